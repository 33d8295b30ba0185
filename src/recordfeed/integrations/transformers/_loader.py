"""A feed's batches as the Trainer takes them, with the padding kept out of its results."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from accelerate.data_loader import DataLoaderStateMixin
from accelerate.state import GradientState
from accelerate.utils import recursively_apply
from transformers.trainer_pt_utils import find_batch_size

from recordfeed.collate.batches import VALID
from recordfeed.collate.to_torch import to_torch
from recordfeed.feed.base import BaseFeed
from recordfeed.integrations.transformers._packed import BOUNDARIES, IGNORED

_IGNORABLE = {"labels", "shift_labels"}


class Batch(dict[str, Any]):
    """A model's inputs. `valid` is no key, so that it cannot reach the model."""

    valid: Any


class Loader:
    """A feed's batches as a model's inputs."""

    def __init__(self, feed: BaseFeed, columns: set[str] | None, labels: list[str]) -> None:
        self.feed, self._columns, self._labels = feed, columns, labels
        self.set_epoch = feed.set_epoch
        self.dataset = range(feed._remaining().total)  # the Trainer asks for its length

    def __len__(self) -> int:
        return len(self.feed)

    def __iter__(self) -> Iterator[Batch]:
        return map(self._inputs, self.feed)

    def _inputs(self, batch: Mapping[str, Any]) -> Batch:
        if not isinstance(batch, Mapping):
            raise TypeError(f"FeedTrainer needs each batch as a dict of inputs, not {type(batch)}.")
        inputs = Batch(to_torch(dict(batch)))
        for name in {"label", "label_ids"} & inputs.keys() - {*self._labels}:
            inputs["labels"] = inputs.pop(name)  # as the default collator does
        valid = inputs.pop(VALID, None)
        if valid is None:
            valid = torch.ones(find_batch_size(inputs), dtype=torch.bool)
        if self._columns is not None:
            kept = {*self._columns, *_IGNORABLE, *BOUNDARIES}
            inputs = Batch({name: inputs[name] for name in inputs if name in kept})
        inputs.valid = valid
        labels = inputs.keys() & {*self._labels, *_IGNORABLE}
        classes = {name for name in labels & _IGNORABLE if _are_classes(inputs[name])}
        for name in classes:  # PyTorch's losses refuse the int32 that files often hold
            inputs[name] = inputs[name].long()
        if valid.all():
            return inputs
        if labels and labels == classes:
            for name in labels:
                inputs[name] = inputs[name].clone()  # it may be input_ids as well
                inputs[name][~valid] = IGNORED
        elif valid.any():  # to a regression, say, -100 would be a target like any other
            inputs.update({name: _kept(value, valid) for name, value in inputs.items()})
            inputs.valid = valid[valid]
        return inputs


def _are_classes(labels: Any) -> bool:
    return torch.is_tensor(labels) and not labels.is_floating_point()


def _kept(value: Any, valid: Any) -> Any:
    if isinstance(value, list) and len(value) == len(valid):
        return list(itertools.compress(value, valid.tolist()))
    return recursively_apply(lambda t: t[valid] if t.shape[:1] == valid.shape else t, value)


class Evaluation(DataLoaderStateMixin):  # type: ignore[misc]
    """One pass over a feed, which knows the valid rows of the batch in hand."""

    def __init__(self, loader: Loader, accelerator: Any) -> None:
        self._loader, self._accelerator = loader, accelerator
        self.dataset, self.gradient_state = loader.dataset, GradientState()
        self.count = 0

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Batch]:
        self._loader.set_epoch(0)  # every evaluation is the same, also after a resume
        self.begin()
        try:
            for step, inputs in enumerate(self._loader, 1):
                self.end_of_dataloader = step == len(self)  # for batch_eval_metrics
                self._rows = len(inputs.valid)
                self._valid = self._joined(inputs.valid.to(self._accelerator.device).int()).bool()
                self.count += int(self._valid.sum())
                yield inputs
        finally:
            self.end()

    def gather(self, outputs: Any) -> Any:
        """The valid rows of all ranks, in every tensor that has a row for each record."""
        return recursively_apply(self._gather, outputs)

    def _gather(self, tensor: Any) -> Any:
        joined = self._joined(tensor[: self._rows] if tensor.ndim == 1 else tensor)
        return joined[self._valid] if tensor.ndim and len(joined) == len(self._valid) else joined

    def _joined(self, tensor: Any) -> Any:
        padded = self._accelerator.pad_across_processes(tensor) if tensor.ndim else tensor
        return self._accelerator.gather(padded)
