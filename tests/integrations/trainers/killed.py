"""Runs a script, and kills its process in the middle of a step: `killed.py STEP SCRIPT ...`."""

import itertools
import os
import runpy
import signal
import sys

from torch.optim.optimizer import register_optimizer_step_post_hook

last, steps = int(sys.argv[1]), itertools.count(1)
register_optimizer_step_post_hook(
    lambda *_: os.kill(os.getpid(), signal.SIGKILL) if next(steps) == last else None
)
sys.argv = sys.argv[2:]
runpy.run_path(sys.argv[0], run_name="__main__")
