"""A Trainer that takes feeds, resumes them exactly, and counts no padding."""

from __future__ import annotations

import copy
import json
import math
from pathlib import Path
from typing import Any

from accelerate import PartialState
from transformers import Trainer
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, get_last_checkpoint

from recordfeed.collate.ragged import Ragged
from recordfeed.core.errors import StateError
from recordfeed.core.warn import warn
from recordfeed.feed.base import BaseFeed
from recordfeed.integrations.transformers._loader import Batch, Evaluation, Loader

_STATE_FILE = "feed_state.json"
_STATE_VERSION = 1


class FeedTrainer(Trainer):  # type: ignore[misc]
    """A `transformers.Trainer` whose data sets may be feeds, or recordfeed's `DataLoader`.

    A feed makes the batches, so its batch size counts, and no `data_collator` is called for it.
    Each checkpoint holds the feed's state. Rows that are false in `_valid` add nothing to the
    loss, and are left out of metrics and predictions. The ranks share any scan of the data, as in
    `Dataset.prepare`.

        trainer = FeedTrainer(model, args, train_dataset=feed, eval_dataset=val_feed)
        trainer.train(resume_from_checkpoint=True)
    """

    def __init__(
        self,
        model: Any = None,
        args: Any = None,
        data_collator: Any = None,
        train_dataset: Any = None,
        *more: Any,
        **options: Any,
    ) -> None:
        evaluated = more[0] if more else options.get("eval_dataset")
        others = evaluated.values() if isinstance(evaluated, dict) else [evaluated]
        if feeds := [each for each in (train_dataset, *others) if isinstance(each, BaseFeed)]:
            _ = args.device if args is not None else PartialState()  # starts the process group
            for each in feeds:
                each._prepare()  # before the Trainer asks for a length
        if args is not None and (feed := _feed_of(train_dataset)) is not None:
            # For the logs, and for DeepSpeed.
            args.per_device_train_batch_size = feed._options.batch_size // max(1, args.n_gpu)
        super().__init__(model, args, data_collator, train_dataset, *more, **options)
        self._has_collator = data_collator is not None
        self._resumed_step: int | None = None
        self._fetched = (0, 0)  # a global step, and the batches that were taken for it
        self._only_padding = False

    def _get_dataloader(self, dataset: Any, *args: Any, **options: Any) -> Any:
        if not isinstance(dataset, BaseFeed):
            return super()._get_dataloader(dataset, *args, **options)
        dataset._prepare()  # it may have been given only to evaluate() or predict()
        if self._has_collator:
            warn(
                "A feed makes its own batches, so data_collator is not called for it. "
                "Give the feed pad= or transform= instead.",
                UserWarning,
            )
        if self.get_sp_size() > 1:  # its loader makes several steps of each batch
            raise ValueError("FeedTrainer cannot follow sequence parallelism. Set sp_size=1.")
        copies = self.get_tp_size() * self.get_cp_size()
        schedule, ranks = dataset._remaining(), self.args.world_size // copies
        if schedule.world_size != ranks:
            raise ValueError(
                f"The feed has world_size={schedule.world_size}, but the Trainer's data-parallel "
                f"size is {ranks}. Leave rank= and world_size= out, or pass group=."
            )
        if ranks > 1 and schedule.tail == "keep":
            raise ValueError('The Trainer needs equal batches on all ranks. Pass tail="pad".')
        self._set_signature_columns_if_needed()
        columns = {*self._signature_columns} if self.args.remove_unused_columns else None
        return Loader(dataset, columns, self.label_names)

    def _prepare_input(self, data: Any) -> Any:
        if isinstance(data, Ragged):
            return data.to(self.args.device)
        return super()._prepare_input(data)

    # Resuming. The Trainer would work out the epoch and the batch from the number of steps, which
    # holds only while the global batch stays the same. Here they come from the feed.

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **options: Any) -> Any:
        """As `Trainer.train`. With a checkpoint, the feed goes on from the state in it."""
        feed, folder = _feed_of(self.train_dataset), resume_from_checkpoint
        self._resumed_step, self._fetched = None, (0, 0)
        if folder is True:
            folder = get_last_checkpoint(self.args.output_dir)
        if feed is not None and folder and not self.args.ignore_data_skip:
            self._resumed_step, state = _read_state(Path(folder, _STATE_FILE))
            feed.load_state_dict(state)
            if not len(feed._remaining()):
                feed.set_epoch(feed.epoch + 1)
        return super().train(resume_from_checkpoint, *args, **options)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> tuple[Any, ...]:
        """As the Trainer's, but the run ends where it would have, whatever the global batch was."""
        epochs, per_epoch, *rest, steps = super().set_initial_training_values(args, dataloader)
        if self._resumed_step is not None:
            feed = dataloader.feed
            left = math.ceil(len(feed._remaining()) / args.gradient_accumulation_steps)
            surplus = self._resumed_step - ((feed.epoch + 1) * per_epoch - left)
            if args.max_steps > 0:
                epochs = math.ceil((steps - surplus) / per_epoch)
            else:
                steps += surplus
        return (epochs, per_epoch, *rest, steps)

    def _init_training_state(self, *args: Any, **options: Any) -> Any:
        counted = super()._init_training_state(*args, **options)
        if self._resumed_step is None or (feed := _feed_of(self.train_dataset)) is None:
            return counted
        done = len(feed) - len(feed._remaining())
        return feed.epoch, done - done % self.args.gradient_accumulation_steps

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """A feed is in its place already, and skips nothing."""
        if isinstance(dataloader, Loader):
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)

    def get_batch_samples(self, *args: Any, **options: Any) -> Any:
        """As the Trainer's: the batches of one optimizer step."""
        batches, items = super().get_batch_samples(*args, **options)
        self._fetched = (self.state.global_step, len(batches))
        return batches, items

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        feed, step = _feed_of(self.train_dataset), self.state.global_step
        if feed is not None and self.args.should_save:
            # On SIGTERM the Trainer may save with batches in hand that it has not yet stepped on.
            unused = self._fetched[1] if self._fetched[0] == step else 0
            state = feed.state_dict(unused=unused)
            saved = {"version": _STATE_VERSION, "global_step": step, "feed": state}
            # First, so that a checkpoint which is whole to the Trainer has it.
            folder = Path(self._get_output_dir(trial), f"{PREFIX_CHECKPOINT_DIR}-{step}")
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _STATE_FILE).write_text(json.dumps(saved))
        super()._save_checkpoint(model, trial)

    # Padding.

    def training_step(self, model: Any, inputs: Any, *args: Any, **options: Any) -> Any:
        """As the Trainer's. A rank with only padding takes the step too, with a loss of zero."""
        self._only_padding = isinstance(inputs, Batch) and not inputs.valid.any()
        try:
            return super().training_step(model, inputs, *args, **options)
        finally:
            self._only_padding = False

    def compute_loss(self, *args: Any, **options: Any) -> Any:
        """As the Trainer's."""
        loss = super().compute_loss(*args, **options)
        return loss.nan_to_num() * 0 if self._only_padding else loss

    def evaluation_loop(self, dataloader: Any, *args: Any, **options: Any) -> Any:
        """As the Trainer's, over each of a feed's records once."""
        if not isinstance(dataloader, Loader):
            return super().evaluation_loop(dataloader, *args, **options)
        training = _feed_of(self.train_dataset) if self.is_in_train else None
        if training is not None and training._position is dataloader.feed._position:
            raise ValueError("Evaluating would move the training feed. Make a second feed for it.")
        rows = Evaluation(dataloader, self.accelerator)
        given: Any = self.args  # type: ignore[has-type]
        # The loop repeats each rank's loss once for each row, and takes the mean of what is
        # gathered. So that loss must be the rank's own, and the batch size no less than the feed's.
        self.args, self.gather_function = copy.copy(given), rows.gather
        self.args.average_tokens_across_devices = False
        self.args.per_device_eval_batch_size = dataloader.feed._options.batch_size
        try:
            return super().evaluation_loop(rows, *args, **options)._replace(num_samples=rows.count)
        finally:
            self.args, self.gather_function = given, self.accelerator.gather_for_metrics


def _read_state(path: Path) -> tuple[int, Any]:
    """The global step and the feed's state that a checkpoint holds."""
    try:
        saved = json.loads(path.read_bytes())
        if saved["version"] == _STATE_VERSION:
            return int(saved["global_step"]), saved["feed"]
        fault = f"has version {saved['version']!r}, but this release reads {_STATE_VERSION}"
    except FileNotFoundError:
        if not path.parent.is_dir():
            raise
        fault = "is missing, so the checkpoint is incomplete or not from FeedTrainer"
    except (ValueError, KeyError, TypeError):
        fault = "is damaged"
    raise StateError(
        f"{path} {fault}. Resume from another checkpoint, or start the epoch afresh with "
        "ignore_data_skip=True."
    )


def _feed_of(data: Any) -> BaseFeed | None:
    return data if isinstance(data, BaseFeed) else None
