import warnings
from pathlib import Path

import lightning
import torch
from job import die, from_command_line
from lightning.pytorch.callbacks import ModelCheckpoint

from recordfeed.core import cores

job = from_command_line()
if job.limit:  # the limit does cut the resumed epoch short
    warnings.filterwarnings("ignore", ".*leaves the resumed epoch")


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def training_step(self, batch):
        assert cores.local_ranks() == job.processes
        job.log("train", self.global_step, self.global_rank, batch["id"], batch.get("_valid"))
        return (self.weight * batch["id"]).mean()

    def validation_step(self, batch):
        if not self.trainer.sanity_checking:
            job.log("eval", self.global_step, self.global_rank, batch["id"], batch.get("_valid"))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


class SaveAndDie(ModelCheckpoint):
    def _save_checkpoint(self, trainer, path):
        super()._save_checkpoint(trainer, path)
        trainer.strategy.barrier()
        die()


callbacks = []
if job.kill_at_step:
    callbacks = [SaveAndDie(job.folder, "saved", every_n_train_steps=job.kill_at_step)]
if job.kill_at_epoch:
    callbacks = [SaveAndDie(job.folder, "saved", every_n_epochs=job.kill_at_epoch)]
feeds = job.feeds(output="torch")
trainer = lightning.Trainer(
    accelerator="cpu",
    strategy=job.strategy,
    devices=job.processes,
    max_epochs=job.epochs,
    max_steps=job.max_steps,
    limit_train_batches=job.limit,
    callbacks=callbacks,
    enable_checkpointing=bool(callbacks),
    enable_progress_bar=False,
    enable_model_summary=False,
    logger=False,
    default_root_dir=job.folder,
)
trainer.fit(Model(), *feeds, ckpt_path=next(Path(job.folder).glob("saved.ckpt"), None))
