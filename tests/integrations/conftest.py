from collections import defaultdict

import pytest
from launcher import Launcher


@pytest.fixture(scope="session")
def launchers():
    """A launcher for each trainer, by its name. None starts before its first use."""
    models = [f"transformers.models.{name}.modeling_{name}" for name in ("gpt2", "convnext")]
    with (
        Launcher("lightning", "recordfeed.integrations.transformers", *models) as torch,
        Launcher("orbax.checkpoint", "recordfeed.integrations.jax") as jax,
    ):
        yield defaultdict(lambda: torch, jax=jax)
