"""Two ranks make their feeds before the process group, and check them. Each prints one line."""

import json
import sys

import torch.distributed as dist

import recordfeed as rf

ds = rf.open(sys.argv[1])
early = ds.feed(10, shuffle=True)
dist.init_process_group("gloo")
rank = dist.get_rank()
alone, _ = dist.new_subgroups(1)  # as when the two ranks are tensor-parallel
ahead = ds.feed(10)
ahead.set_epoch(rank)
feeds = {
    "early": early,
    "group": ds.feed(10, group=alone),
    "seed": ds.feed(10, seed=rank),
    "data": ds[rank : 50 + rank].feed(10),
    "batch": ds.feed(10 + rank),
    "epoch": ahead,
    "rank": ds.feed(10, rank=0, world_size=2),
}
found = {}
for name, feed in feeds.items():
    try:
        feed.check_ranks()
        found[name] = [n for batch in feed for n in batch["id"].tolist()]
    except rf.StateError as error:
        found[name] = str(error)
sys.stdout.write(json.dumps(found) + "\n")
dist.destroy_process_group()
