"""Train a digit classifier with Transformers. Stop it at any time, and run it again on any number
of processes that divides 60: it goes on with the same global batches.

    python examples/digits_data.py digits
    torchrun --standalone --nproc-per-node 2 examples/digits_transformers.py digits checkpoints
"""

import sys
from pathlib import Path

from transformers import ConvNextConfig, ConvNextForImageClassification, TrainingArguments, set_seed

import recordfeed as rf
from recordfeed.integrations.transformers import FeedTrainer

EPOCHS = 8
GLOBAL_BATCH = 60


def as_images(batch):
    batch["pixel_values"] = batch.pop("pixels").reshape(-1, 1, 8, 8)
    return batch


def accuracy(evaluated):
    return {"accuracy": (evaluated.predictions.argmax(1) == evaluated.label_ids).mean()}


def main(data, folder):
    set_seed(0)
    args = TrainingArguments(folder, num_train_epochs=EPOCHS, learning_rate=0.01, save_steps=50)
    train, test = rf.open(data).prepare().random_split([0.8, 0.2], seed=0)
    config = ConvNextConfig(
        num_channels=1, patch_size=4, num_stages=1, hidden_sizes=[64], depths=[1], num_labels=10
    )
    trainer = FeedTrainer(
        ConvNextForImageClassification(config),
        args,
        train_dataset=train.feed(
            GLOBAL_BATCH // args.world_size, shuffle=True, transform=as_images
        ),
        eval_dataset=test.feed(256, transform=as_images),
        compute_metrics=accuracy,
    )
    trainer.train(resume_from_checkpoint=any(Path(folder).glob("checkpoint-*")))
    score = trainer.evaluate()["eval_accuracy"]
    trainer.accelerator.print(f"epoch {EPOCHS - 1}: accuracy {score:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
