"""Train a tiny language model on text in TFRecords and chats in Parquet, mixed by tokens. Stop it
at any time, and run it again on any number of processes that divides 8: it goes on with the same
global batches. Give another --chat share, and each source goes on from where it was.

    torchrun --standalone --nproc-per-node 2 examples/language_model.py run --steps 40
    python examples/language_model.py run --steps 80 --chat 0.6
"""

import argparse
import os
import random
import zlib
from functools import partial
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

import recordfeed as rf
from recordfeed.integrations.transformers import packed_inputs

TOKENIZER = "openai-community/gpt2"
LENGTH, GLOBAL_BATCH, ROWS_AN_EPOCH, SAVE_EVERY = 32, 8, 400, 4


def write_data(folder):
    """Stands in for a real corpus. The two sources share neither a format nor a column."""
    choose = random.Random(0).choice
    animals, places = ["cat", "dog", "fox", "owl", "bee"], ["barn", "wood", "field", "house"]

    def fact():
        return f"The {choose(animals)} lives in the {choose(places)}."

    def chat():
        turns = {"user": f"Where does the {choose(animals)} live?", "assistant": fact()}
        return [{"role": role, "content": content} for role, content in turns.items()]

    pages = [{"content": " ".join(fact() for _ in range(n % 9)), "page": n} for n in range(500)]
    rf.write(pages, folder / "text@4.tfrecord")
    rf.write([{"messages": chat()} for _ in range(300)], folder / "chat.parquet")


def tokenize_text(tokenizer, batch):
    # verbose=False: a document may be longer than the model's context, since pack() cuts it.
    tokens = tokenizer(list(batch["content"]), verbose=False)["input_ids"]
    return {"input_ids": tokens, "loss_mask": [[True] * len(each) for each in tokens]}


def tokenize_chat(tokenizer, batch):
    """The model learns only the assistant's turns."""
    rows = {"input_ids": [], "loss_mask": []}
    for messages in batch["messages"].to_pylist():
        turns = tokenizer([f"{m['role']}: {m['content']}\n" for m in messages])["input_ids"]
        learnt = [m["role"] == "assistant" for m in messages]
        rows["input_ids"].append([token for turn in turns for token in turn])
        rows["loss_mask"].append(
            [is_learnt for is_learnt, turn in zip(learnt, turns, strict=True) for _ in turn]
        )
    return rows


def is_long_enough(batch):
    return batch["input_ids"].lengths >= 10


def mixture(folder, tokenizer, chat_share):
    # The keys let the scans be cached. Change one whenever its function or the tokenizer changes.
    text = rf.open(folder / "text@4.tfrecord", strings=["content"])
    text = text.map(partial(tokenize_text, tokenizer), columns=["content"], key=f"{TOKENIZER} 1")
    text = text.filter(is_long_enough, columns=["input_ids"], key="10")
    chat = rf.open(folder / "chat.parquet")
    chat = chat.map(partial(tokenize_chat, tokenizer), input="arrow", key=f"{TOKENIZER} 1")

    columns, eos = ["input_ids", "loss_mask"], {"input_ids": tokenizer.eos_token_id, "loss_mask": 1}
    sources = {
        "text": text.pack(columns, LENGTH, eos=eos),
        "chat": chat.pack(columns, LENGTH, eos=eos, split=False, overlong="truncate"),
    }
    for source in sources.values():
        source.prepare()  # each rank tokenises its share of the documents, to count their tokens
    weights = {"text": 1 - chat_share, "chat": chat_share}
    return rf.mix(sources, weights, size=ROWS_AN_EPOCH, source_column="source", reweight=True)


def main(folder, steps, chat):
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    else:
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    rank, world_size = dist.get_rank(), dist.get_world_size()
    if rank == 0 and not (folder / "chat.parquet").exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_data(folder)
    dist.barrier()

    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    feed = mixture(folder, tokenizer, chat).feed(GLOBAL_BATCH // world_size, shuffle=True)
    torch.manual_seed(0)
    dropout = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0)
    model = GPT2LMHeadModel(
        GPT2Config(n_positions=LENGTH, n_embd=16, n_layer=1, n_head=2, **dropout)
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    parts = {"model": model, "optimizer": optimizer, "feed": feed}
    checkpoint, done = folder / "checkpoint.pt", 0
    if checkpoint.exists():
        done, states = torch.load(checkpoint)
        for name, state in states.items():
            parts[name].load_state_dict(state)
    shared = torch.nn.parallel.DistributedDataParallel(model)

    for step, batch in enumerate(islice(feed.repeat(), max(steps - done, 0)), done + 1):
        inputs = packed_inputs(batch)
        # Ranks have unequal numbers of labels, so the mean is taken over the global batch. The
        # checksum adds up over the ranks, and shows that a resumed run sees the same rows.
        checksum = sum(zlib.crc32(row) for row in batch["input_ids"])
        sums = torch.tensor([(inputs["labels"] >= 0).sum(), batch["source"].sum(), checksum])
        dist.all_reduce(sums)
        labels, chats, checksum = sums.tolist()
        loss = shared(**inputs, num_items_in_batch=labels / world_size).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        dist.all_reduce(mean := loss.detach() / world_size)
        if rank == 0 and step % SAVE_EVERY == 0:
            states = {name: part.state_dict() for name, part in parts.items()}
            torch.save((step, states), f"{checkpoint}.part")
            os.replace(f"{checkpoint}.part", checkpoint)
        if rank == 0:
            print(f"step {step}: loss {mean:.3f}, {chats} chat rows, rows {checksum:x}", flush=True)
    del shared  # Gloo can hang if the model outlives the group
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.split(".")[0])
    parser.add_argument("folder", type=Path, help="for the data and the checkpoint")
    parser.add_argument("--steps", type=int, default=40, help="the step to stop after")
    parser.add_argument("--chat", type=float, default=0.3, help="the chats' share of the rows")
    main(**vars(parser.parse_args()))
