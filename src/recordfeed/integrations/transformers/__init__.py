"""Transformers: train on feeds with its Trainer, and on packed rows with its causal models."""

from recordfeed.integrations.transformers._packed import packed_inputs
from recordfeed.integrations.transformers._trainer import FeedTrainer

__all__ = ["FeedTrainer", "packed_inputs"]
