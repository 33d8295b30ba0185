"""Runs each case of test_prepare.py on this rank, as on a host of its own, and writes what came."""

import json
import os
import sys
from pathlib import Path

from job import join_jax

sys.path.append(str(Path(__file__).parents[2]))
from prepare_cases import CASES, outcome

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
Path(folder, f"{rank}.json").write_text(json.dumps(outcomes))
