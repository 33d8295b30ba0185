"""Packed rows in real causal models, and the example that trains one."""

import re
from pathlib import Path

import pytest
import torch
import transformers

import recordfeed as rf
from recordfeed.integrations.transformers import FeedTrainer, packed_inputs

EXAMPLE = Path(__file__).parents[2] / "examples" / "language_model.py"
KILLED = Path(__file__).parent / "trainers" / "killed.py"
DOCUMENTS = [[5, 6, 7], [8, 9], [4], [3, 2, 1, 9, 8], [7, 7]]


@pytest.fixture
def packed(tmp_path):
    rf.write([{"input_ids": tokens} for tokens in DOCUMENTS], tmp_path / "data.tfrecord")
    return rf.open(tmp_path / "data.tfrecord").pack("input_ids", 8, split=False, max_segments=3)


def tiny(kind="llama", attention="sdpa"):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(kind, vocab_size=10, initializer_range=0.5, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)


@pytest.mark.parametrize(("kind", "attention"), [("llama", "sdpa"), ("gpt2", "eager")])
@torch.no_grad()
def test_packed_documents_do_not_see_each_other(packed, kind, attention):
    model, (batch,) = tiny(kind, attention).eval(), packed.feed(2)
    together, loss = model(**packed_inputs(batch)), 0
    unaware = model(torch.as_tensor(batch["input_ids"])).logits
    for row, segment in {(r, s) for r, ids in enumerate(batch["segment_ids"]) for s in ids if s}:
        where = batch["segment_ids"][row] == segment
        tokens = torch.as_tensor(batch["input_ids"][row, where])
        alone = model(tokens[None]).logits[0]
        torch.testing.assert_close(together.logits[row, where], alone, atol=1e-4, rtol=0)
        assert torch.allclose(unaware[row, where], alone, atol=1e-4) == (segment == 1)
        loss += torch.nn.functional.cross_entropy(alone[:-1], tokens[1:], reduction="sum")
    torch.testing.assert_close(together.loss, loss / sum(len(each) - 1 for each in DOCUMENTS))


def test_labels_and_boundaries():
    batch = {
        "input_ids": [[5, 6, 7, 8, 9, 0, 0], [1, 2, 3, 4, 5, 6, 7]],
        "segment_ids": [[1, 1, 1, 2, 2, 0, 0], [1] * 7],
        "positions": [[0, 1, 2, 0, 1, 0, 0], range(7)],
        "loss_mask": [[1, 0, 1, 1, 1, 0, 0], [1] * 7],
        "_valid": [True, False],
    }
    inputs = packed_inputs(batch)
    assert inputs["labels"].tolist() == [[-100, -100, 7, -100, 9, -100, -100], [-100] * 7]
    assert inputs["position_ids"][0].tolist() == [0, 1, 2, 0, 1, 0, 1]
    assert (inputs["cu_seq_lens_q"].tolist(), inputs["max_length_k"]) == ([0, 3, 5, 7, 14], 7)
    with pytest.raises(rf.SchemaError, match=r'rename\(\) the tokens to "input_ids"'):
        packed_inputs({"tokens": batch["input_ids"]})


def test_sources_that_are_packed_to_two_lengths_are_refused(tmp_path):
    rf.write({"input_ids": [[1, 2, 3], [4, 5]]}, path := tmp_path / "two.parquet")
    mixed = rf.mix([rf.open(path).pack("input_ids", length) for length in (2, 4)])
    with pytest.raises(rf.SchemaError, match="every source to the same length"):
        packed_inputs(next(iter(mixed.feed(4))))


def test_feed_trainer_hands_the_boundaries_to_the_model(packed, tmp_path):
    model, seen = tiny(), []
    model.register_forward_pre_hook(lambda _, __, given: seen.append(given), with_kwargs=True)
    args = transformers.TrainingArguments(tmp_path, max_steps=1, use_cpu=True, save_strategy="no")
    feed = packed.feed(3, tail="pad", transform=packed_inputs)
    FeedTrainer(model, args, train_dataset=feed).train()
    (given,) = seen
    assert given.keys() >= packed_inputs(next(iter(packed.feed(3)))).keys()
    assert (given["use_cache"], given["labels"][2].tolist()) == (False, [-100] * 8)


def test_the_example_is_killed_on_two_ranks_and_goes_on_alone(launchers, tmp_path):
    transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")  # the ranks are offline

    def run(*command, processes=1, code=0):
        codes, output = launchers["transformers"](*command, processes=processes)
        assert set(codes) == {code}, output
        steps = re.findall(r"step (\d+): loss ([\d.]+), (\d) chat rows, rows (\w+)", output)
        return {
            int(n): (pytest.approx(float(loss), abs=0.02), int(chats), rows)
            for n, loss, chats, rows in steps
        }

    def chats(steps):
        return sum(count for _, count, _ in steps.values()) / (8 * len(steps))

    unbroken = run(EXAMPLE, tmp_path / "unbroken", "--steps=12", processes=2)
    assert unbroken[12][0].expected < unbroken[1][0].expected / 2
    assert chats(unbroken) == pytest.approx(0.3, abs=0.03)

    folder = tmp_path / "killed"
    assert list(run(KILLED, 7, EXAMPLE, folder, processes=2, code=-9)) == [1, 2, 3, 4, 5, 6]
    resumed = run(EXAMPLE, folder, "--steps=12")
    assert list(resumed) == list(range(5, 13))
    for step, (loss, *rows) in resumed.items():
        assert (loss.expected, *rows) == unbroken[step]

    reweighted = run(EXAMPLE, folder, "--steps=16", "--chat=0.75")
    assert (list(reweighted), chats(reweighted)) == ([13, 14, 15, 16], 0.75)
