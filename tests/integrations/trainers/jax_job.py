import os

import jax
import numpy as np
import orbax.checkpoint as ocp
from jax.experimental.multihost_utils import process_allgather, sync_global_devices
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from job import die, from_command_line, join_jax

from recordfeed.integrations.jax import to_device

job = from_command_line()
feeds = job.feeds(tail="pad")
join_jax()
sharding = NamedSharding(Mesh(jax.devices(), "data"), PartitionSpec("data"))
feed, held_out = (to_device(each, sharding) for each in feeds)
manager = ocp.CheckpointManager(os.path.join(job.folder, "saved"))
if step := manager.latest_step() or 0:
    feed.load_state_dict(manager.restore(step, args=ocp.args.JsonRestore()))


def log(kind, batch):
    whole = process_allgather(batch, tiled=True)
    assert np.shape(whole["id"]) == (job.global_batch,)
    if jax.process_index() == 0:
        job.log(kind, step, 0, whole["id"], whole["_valid"])


def save_and_die():
    manager.save(step, args=ocp.args.JsonSave(feed.state_dict()))
    manager.wait_until_finished()
    sync_global_devices("saved")
    die()


for epoch in range(feed.epoch, job.epochs):
    for batch in feed:
        log("train", batch)
        step += 1
        if step == job.kill_at_step:
            save_and_die()
    for batch in held_out:
        log("eval", batch)
    if epoch + 1 == job.kill_at_epoch:
        save_and_die()
jax.distributed.shutdown()
