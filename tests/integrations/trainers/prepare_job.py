"""Runs each case of test_prepare.py on this rank, as on a host of its own, and writes what came."""

import json
import os
import sys
from pathlib import Path

from job import join_jax

sys.path.append(str(Path(__file__).parents[2]))
from prepare_cases import CASES, Case, other_contents, outcome

folder, url, framework, *names = sys.argv[1:]
rank = int(os.environ["RANK"])
if framework == "jax":
    join_jax()
else:
    import torch.distributed

    torch.distributed.init_process_group("gloo")
outcomes = {}
for name in names:
    os.environ["RECORDFEED_CACHE"] = f"{folder}/{name}/{0 if name == 'one_host' else rank}"
    outcomes[name] = outcome(CASES[name], f"{url}/{name}", rank, Path(folder))
if framework == "torch":
    outcomes["other_contents"] = other_contents(Path(folder), rank)
    if rank == 2:  # last of all, a rank dies in the middle of a scan
        Path(folder, "2.json").write_text(json.dumps(outcomes))
    dying = Case(
        lambda ds, _: ds.filter(lambda b: os._exit(0) if rank == 2 else b["id"] > 0, columns=["id"])
    )
    outcomes["killed"] = outcome(dying, f"{url}/killed", rank, Path(folder))
Path(folder, f"{rank}.json").write_text(json.dumps(outcomes))
