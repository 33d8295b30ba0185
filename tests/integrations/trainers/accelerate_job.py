from pathlib import Path

import torch
from accelerate import Accelerator
from job import die, from_command_line

job = from_command_line()
feed, held_out = job.feeds(output="torch", tail="pad")
accelerator, saved = Accelerator(), Path(job.folder, "saved")
model = torch.nn.Linear(1, 1)
model, optimizer, feed = accelerator.prepare(model, torch.optim.Adam(model.parameters()), feed)
accelerator.register_for_checkpointing(feed)
if saved.exists():
    accelerator.load_state(saved)


def steps():
    return int(next(iter(optimizer.state.values()), {"step": 0})["step"])


def save_and_die():
    accelerator.save_state(saved)
    accelerator.wait_for_everyone()
    die()


for epoch in range(feed.epoch, job.epochs):
    for batch in feed:
        job.log("train", steps(), accelerator.process_index, batch["id"], batch["_valid"])
        accelerator.backward(model(batch["id"][:, None].float()).mean())
        optimizer.step()
        if steps() == job.kill_at_step:
            save_and_die()
    for batch in held_out:
        ids, valid = accelerator.gather((batch["id"], batch["_valid"]))
        if accelerator.is_main_process:
            job.log("eval", steps(), 0, ids, valid)
    if epoch + 1 == job.kill_at_epoch:
        save_and_die()
(model,) = accelerator.free_memory(model)  # Gloo can hang if the model outlives the group
accelerator.end_training()
