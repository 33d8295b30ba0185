from pathlib import Path

from job import die, from_command_line
from transformers import GPT2Config, GPT2LMHeadModel, TrainerCallback, TrainingArguments

from recordfeed.integrations.transformers import FeedTrainer

job = from_command_line()


def as_text(batch):
    tokens = batch.pop("id")[:, None].repeat(2, 1)
    return {"input_ids": tokens, "labels": tokens, **batch}


def log_inputs(model, _, inputs):
    if model.training:
        ids, valid = inputs["input_ids"][:, 0], inputs["labels"][:, 1] != -100
        job.log("train", trainer.state.global_step, args.process_index, ids, valid)


def log_labels(predictions):
    if args.process_index == 0:  # every rank has all of them
        job.log("eval", trainer.state.global_step, 0, predictions.label_ids[:, 0])
    return {}


class Die(TrainerCallback):
    def on_save(self, args, state, control, **_):
        if job.kill_at_step or round(state.epoch) == job.kill_at_epoch:
            trainer.accelerator.wait_for_everyone()
            die()


feed, held_out = job.feeds(transform=as_text)
args = TrainingArguments(
    job.folder,
    use_cpu=True,
    num_train_epochs=job.epochs,
    gradient_accumulation_steps=job.accumulate,
    eval_strategy="epoch",
    save_strategy="steps" if job.kill_at_step else "epoch" if job.kill_at_epoch else "no",
    save_steps=job.kill_at_step or 1,
    disable_tqdm=True,
)
model = GPT2LMHeadModel(GPT2Config(vocab_size=64, n_positions=2, n_embd=4, n_layer=1, n_head=1))
model.register_forward_pre_hook(log_inputs, with_kwargs=True)
trainer = FeedTrainer(
    model,
    args,
    train_dataset=feed,
    eval_dataset=held_out,
    compute_metrics=log_labels,
    callbacks=[Die],
)
trainer.train(resume_from_checkpoint=any(Path(job.folder).glob("checkpoint-*")))
assert trainer.state.global_step == trainer.state.max_steps
assert all(weights.isfinite().all() for weights in model.parameters())
