"""A FeedTrainer over a mix, in which each rank may test only its own half of the records."""

import sys

from transformers import GPT2Config, GPT2LMHeadModel, TrainingArguments

import recordfeed as rf
from recordfeed.integrations.transformers import FeedTrainer

tested = []


def is_even(batch):
    tested.extend(batch["id"].tolist())
    return batch["id"] % 2 == 0


def even():
    return rf.open(f"{sys.argv[1]}/data").filter(is_even, columns=["id"])


feed, held_out = rf.mix([even(), even()]).feed(4), even().feed(4)
args = TrainingArguments(sys.argv[1], use_cpu=True)
model = GPT2LMHeadModel(GPT2Config(vocab_size=64, n_positions=2, n_embd=4, n_layer=1, n_head=1))
FeedTrainer(model, args, train_dataset=feed, eval_dataset={"held_out": held_out})
assert (len(feed), len(held_out)) == (8, 4)
assert tested == 3 * [*range(32 * args.process_index, 32 * args.process_index + 32)], tested
