"""Transformers: train on feeds with its Trainer."""

from recordfeed.integrations.transformers._trainer import FeedTrainer

__all__ = ["FeedTrainer"]
