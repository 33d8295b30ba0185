"""Real trainers are run, killed and resumed, and the ids that reach their models are counted."""

import json
import shutil
import signal
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import pytest
from feed_data import write_shards

JOBS = Path(__file__).with_name("trainers")
# On two ranks, the last step of each leaves one rank with nothing but padding.
RECORDS, HELD_OUT, GLOBAL_BATCH = 33, 17, 8
STEPS, EPOCHS = 5, 3


class Setup(NamedTuple):
    trainer: str
    processes: int
    options: dict = {}  # noqa: RUF012


SETUPS = {
    "lightning": Setup("lightning", 1),
    "lightning ddp": Setup("lightning", 2, {"strategy": "ddp"}),
    "lightning ddp_fork": Setup("lightning", 2, {"strategy": "ddp_fork"}),
    "lightning limited": Setup("lightning", 2, {"strategy": "ddp", "limit": 3}),
    "transformers": Setup("transformers", 2),
    "transformers accumulating": Setup("transformers", 1, {"accumulate": 2}),
    "accelerate": Setup("accelerate", 2),
    "jax": Setup("jax", 2),
}


@pytest.fixture(scope="module")
def run(launchers, tmp_path_factory):
    """Runs a job. Gives each step's global batch, and the ids that were evaluated after each."""
    data = tmp_path_factory.mktemp("data")
    write_shards(data / "train", [20, 0, RECORDS - 20])
    write_shards(data / "held-out", [HELD_OUT])

    def run(setup, folder, started=None, **options):
        folder.mkdir(exist_ok=True)
        job = {"data": str(data), "folder": str(folder), "processes": setup.processes}
        job |= {"global_batch": GLOBAL_BATCH, "epochs": EPOCHS, **setup.options, **options}
        started = started or (1 if job.get("strategy") == "ddp_fork" else setup.processes)
        script = JOBS / f"{setup.trainer}_job.py"
        codes, output = launchers[setup.trainer](script, json.dumps(job), processes=started)
        if any(name.startswith("kill") for name in options):
            assert -signal.SIGKILL in codes or "signal SIGKILL" in output, output
        else:
            assert set(codes) == {0}, output
        seen = {"train": defaultdict(list), "eval": defaultdict(list)}
        lines = map(json.loads, (folder / "log").read_text().splitlines())
        for kind, step, _, ids in sorted(lines):
            seen[kind][step] += ids
        assert list(seen["train"]) == list(range(len(seen["train"])))
        return [sorted(ids) for ids in seen["train"].values()], dict(seen["eval"])

    return run


@pytest.fixture(scope="module", params=SETUPS)
def setup(request):
    return SETUPS[request.param]


@pytest.fixture(scope="module")
def unbroken(setup, run, tmp_path_factory):
    return run(setup, tmp_path_factory.mktemp("unbroken"))


def epochs_of(batches, steps=STEPS):
    starts = range(0, len(batches), steps)
    return [tuple(n for batch in batches[at : at + steps] for n in batch) for at in starts]


def assert_whole_evaluations(evaluated, after_steps):
    expected = {step: list(range(HELD_OUT)) for step in after_steps}
    assert {step: sorted(ids) for step, ids in evaluated.items()} == expected


def test_every_record_comes_once_an_epoch_and_epochs_differ(setup, unbroken):
    limit = setup.options.get("limit")
    epochs = epochs_of(unbroken[0], limit or STEPS)
    assert len(epochs) == len(set(epochs)) == EPOCHS
    for ids in epochs:
        assert len(ids) == len(set(ids)) == (limit * GLOBAL_BATCH if limit else RECORDS)


def test_evaluation_counts_every_record_once(setup, unbroken):
    steps = setup.options.get("limit", STEPS)
    assert_whole_evaluations(unbroken[1], [steps, 2 * steps, 3 * steps])


@pytest.mark.parametrize("when", ["in mid-epoch", "on the last batch", "between epochs"])
def test_a_killed_run_goes_on_as_the_unbroken_one(when, setup, unbroken, run, tmp_path):
    steps = setup.options.get("limit", STEPS)
    stop = steps + 2 if when == "in mid-epoch" else 2 * steps
    kill = {"kill_at_epoch": 2} if when == "between epochs" else {"kill_at_step": stop}
    assert run(setup, tmp_path / "same", **kill)[0] == unbroken[0][:stop]
    shutil.copytree(tmp_path / "same", tmp_path / "other")

    # Lightning loads no state at an epoch's end, so there the feed must be told its lanes.
    told = setup.trainer == "lightning" and when == "between epochs"
    other = setup._replace(processes=3 - setup.processes)
    for name, resumed in {"same": setup, "other": other}.items():
        batches, evaluated = run(resumed, tmp_path / name, lanes=setup.processes if told else None)
        assert batches == unbroken[0]
        assert_whole_evaluations(evaluated, {*evaluated, EPOCHS * steps})


def test_lightning_may_start_the_second_process_itself(run, tmp_path):
    """That process makes its feeds while it knows the world size, but not yet its rank."""
    batches, evaluated = run(SETUPS["lightning ddp"], tmp_path, started=1)
    assert [sorted(ids) for ids in epochs_of(batches)] == [list(range(RECORDS))] * EPOCHS
    assert_whole_evaluations(evaluated, [5, 10, 15])


@pytest.mark.parametrize(("global_batch", "accumulate"), [(4, 1), (12, 3)])
def test_feed_trainer_loses_nothing_on_another_global_batch(
    global_batch, accumulate, run, tmp_path
):
    run(SETUPS["transformers"], tmp_path, kill_at_step=STEPS + 2)
    alone = Setup("transformers", 1)
    batches, _ = run(alone, tmp_path, global_batch=global_batch, accumulate=accumulate)
    epochs = epochs_of([[n] for batch in batches for n in batch], RECORDS)
    assert [sorted(ids) for ids in epochs] == [list(range(RECORDS))] * EPOCHS


def test_lightning_resumes_a_run_of_max_steps_from_an_epochs_last_batch(run, tmp_path):
    alone, options = SETUPS["lightning"], {"epochs": None, "max_steps": 12}
    run(alone, tmp_path / "killed", kill_at_step=STEPS, **options)
    assert run(alone, tmp_path / "killed", **options)[0] == run(alone, tmp_path / "whole")[0][:12]


def test_lightning_with_max_steps_is_warned_of_the_epoch_that_it_skips(run, tmp_path):
    alone, options = SETUPS["lightning"], {"epochs": None, "max_steps": 12}
    run(alone, tmp_path, kill_at_epoch=1, **options)
    with pytest.raises(AssertionError, match="DataWarning: The trainer resumed at epoch 1 and"):
        run(alone, tmp_path, **options)


def test_lightning_on_a_larger_global_batch_is_warned_of_the_records_left(run, tmp_path):
    run(SETUPS["lightning"], tmp_path, kill_at_step=2)
    with pytest.raises(AssertionError, match=r"DataWarning: .* unfinished, with 5 records left"):
        run(SETUPS["lightning"], tmp_path, global_batch=12)  # a job's warnings are errors


def test_to_device_checks_a_sharding_against_the_rank(launchers, tmp_path):
    data = write_shards(tmp_path, [16])
    codes, output = launchers["jax"](JOBS / "jax_shardings.py", data, processes=2)
    assert codes == [0, 0], output
