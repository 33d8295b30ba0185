"""Train a digit classifier with Lightning. Stop it at any time, and run it again on any number of
devices that divides 60: it goes on with the same global batches.

    python examples/digits_data.py digits
    python examples/digits_lightning.py digits checkpoints 2
"""

import sys

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn

import recordfeed as rf

EPOCHS = 8
GLOBAL_BATCH = 60


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.scores = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))

    def training_step(self, batch):
        scores = self.scores(batch["pixels"])
        losses = nn.functional.cross_entropy(scores, batch["label"], reduction="none")
        return (losses * batch["_valid"]).mean()  # repeats in the last step weigh nothing

    def validation_step(self, batch):
        right = self.scores(batch["pixels"]).argmax(1) == batch["label"]
        count = int(batch["_valid"].sum())
        share = right[batch["_valid"]].sum() / max(count, 1)
        self.log("accuracy", share, batch_size=count, sync_dist=True)

    def on_train_epoch_end(self):
        accuracy = self.trainer.callback_metrics["accuracy"]
        self.print(f"epoch {self.current_epoch}: accuracy {accuracy:.3f}")

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


def main(data, folder, devices="1"):
    lightning.seed_everything(0)
    train, test = rf.open(data).random_split([0.8, 0.2], seed=0)
    size = GLOBAL_BATCH // int(devices)
    # Lightning loads no feed state at an epoch's end, so fixed lanes keep the order the same there.
    feed = train.feed(size, shuffle=True, lanes=2, tail="pad", output="torch")
    trainer = lightning.Trainer(
        devices=int(devices),
        max_epochs=EPOCHS,
        callbacks=[ModelCheckpoint(folder, save_last=True)],
        logger=False,
        enable_progress_bar=False,
    )
    trainer.fit(Classifier(), feed, test.feed(256, tail="pad", output="torch"), ckpt_path="last")


if __name__ == "__main__":
    main(*sys.argv[1:])
