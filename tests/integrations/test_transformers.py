"""FeedTrainer on one process. `test_trainers.py` has it killed and resumed, on several."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import BertConfig, BertForSequenceClassification, TrainingArguments

import recordfeed as rf
from recordfeed.integrations.torch import DataLoader
from recordfeed.integrations.transformers import FeedTrainer

COUNT = 21
STORED = Path(__file__).parents[1] / "fixtures/trainer-state-v1.json"


@pytest.fixture
def ds(tmp_path):
    ids = np.arange(COUNT, dtype="i4")
    columns = {"input_ids": np.stack([ids, ids], 1), "label": ids % 3, "url": [*map(str, ids)]}
    rf.write(columns, tmp_path / "a.parquet")
    return rf.open(tmp_path / "a.parquet")


@pytest.fixture
def make(tmp_path):
    """Makes a trainer, whose `seen` has the ids that the model was trained on."""

    def make(feed=None, classes=3, metrics=None, collator=None, **arguments):
        torch.manual_seed(0)
        sizes = {"vocab_size": COUNT, "hidden_size": 4, "intermediate_size": 4}
        sizes |= {"num_hidden_layers": 1, "num_attention_heads": 1, "num_labels": classes}
        config = BertConfig(hidden_dropout_prob=0, attention_probs_dropout_prob=0, **sizes)
        model = BertForSequenceClassification(config)
        arguments = {"num_train_epochs": 2, "optim": "sgd", "learning_rate": 1, **arguments}
        args = TrainingArguments(tmp_path / "out", use_cpu=True, disable_tqdm=True, **arguments)
        trainer = FeedTrainer(model, args, collator, feed, compute_metrics=metrics)
        trainer.seen = []
        model.register_forward_pre_hook(
            lambda _, __, inputs: trainer.seen.extend(inputs["input_ids"][:, 0].tolist()),
            with_kwargs=True,
        )
        return trainer

    return make


def weights(trainer):
    return torch.nn.utils.parameters_to_vector(trainer.model.parameters())


def as_target(batch):
    return {**batch, "label": batch["label"].astype("f4")}


@pytest.mark.parametrize(("classes", "transform"), [(3, None), (1, as_target)])
def test_padding_changes_neither_training_nor_evaluation(classes, transform, ds, make):
    results = []
    for tail in ("keep", "pad"):
        trainer = make(ds.feed(8, tail=tail, transform=transform), classes)
        trainer.train()
        results.append(
            (weights(trainer), trainer.predict(ds.feed(8, tail=tail, transform=transform)))
        )
    (exact_weights, exact), (padded_weights, padded) = results
    torch.testing.assert_close(padded_weights, exact_weights)
    np.testing.assert_allclose(padded.predictions, exact.predictions, atol=1e-5)
    assert padded.label_ids.tolist() == [n % 3 for n in range(COUNT)]
    whole = trainer.evaluate(ds.feed(COUNT, transform=transform))
    assert padded.metrics["test_loss"] == pytest.approx(whole["eval_loss"], rel=1e-5)


@pytest.mark.parametrize(("classes", "transform"), [(3, dict), (1, as_target)])
def test_a_batch_of_nothing_but_padding_teaches_nothing(classes, transform, ds, make):
    feed = ds.feed(7, transform=lambda batch: {**transform(batch), "_valid": np.zeros(7, bool)})
    trainer = make(feed, classes, logging_nan_inf_filter=False)
    before = weights(trainer)
    assert trainer.train().training_loss == 0
    assert weights(trainer).equal(before)


def test_metrics_by_batch_are_told_of_the_last_one(ds, make):
    calls = []

    def metrics(evaluated, compute_result):
        calls.append((len(evaluated.label_ids), compute_result))
        return {}

    make(metrics=metrics, batch_eval_metrics=True).evaluate(ds.feed(8, tail="pad"))
    assert calls == [(8, False), (8, False), (5, True)]


@pytest.mark.parametrize("step", [2, 3, 4])
def test_a_run_of_max_steps_resumes_through_a_data_loader(step, ds, make, tmp_path):
    def trainer():
        return make(DataLoader(ds.feed(7, shuffle=True)), max_steps=8, save_steps=step)

    unbroken, resumed = trainer(), trainer()
    unbroken.train()
    resumed.train(str(tmp_path / f"out/checkpoint-{step}"))
    assert resumed.seen == unbroken.seen[7 * step :]
    assert weights(resumed).equal(weights(unbroken))


def test_a_checkpoint_on_sigterm_leaves_out_the_batches_not_yet_stepped_on(ds, make):
    def trainer(**arguments):
        return make(ds.feed(3, shuffle=True), gradient_accumulation_steps=2, **arguments)

    unbroken, handler = trainer(save_strategy="no"), signal.getsignal(signal.SIGTERM)
    unbroken.train()
    stopped = trainer(enable_jit_checkpoint=True, save_strategy="no")
    (callback,) = [c for c in stopped.callback_handler.callbacks if hasattr(c, "jit_manager")]
    # What its handler of SIGTERM does, after some seconds.
    stopped.model.register_forward_hook(
        lambda *_: setattr(callback.jit_manager, "is_checkpoint_requested", len(stopped.seen) > 9)
    )
    stopped.train()
    assert signal.getsignal(signal.SIGTERM) == handler
    resumed = trainer()
    resumed.train(True)
    assert resumed.seen == unbroken.seen[6:]


def test_a_stored_state_of_version_1_resumes(ds, make, tmp_path):
    make(ds.feed(3), max_steps=2).train()
    path = tmp_path / "out/checkpoint-2/feed_state.json"
    assert json.loads(path.read_text()).keys() == json.loads(STORED.read_text()).keys()
    path.write_text(STORED.read_text())  # from two steps of seven records
    resumed = make(ds.feed(7))
    resumed.train(True)
    assert resumed.seen == [*range(14, COUNT), *range(COUNT)]


def test_a_checkpoint_without_a_readable_state_is_refused(ds, make, tmp_path):
    make(ds.feed(7), max_steps=1).train()
    path = tmp_path / "out/checkpoint-1/feed_state.json"
    for text, fault in {
        "{": "is damaged",
        "[]": "is damaged",
        '{"version": 2}': "has version 2",
    }.items():
        path.write_text(text)
        with pytest.raises(rf.StateError, match=f"feed_state.json {fault}"):
            make(ds.feed(7)).train(True)
    path.unlink()
    with pytest.raises(rf.StateError, match=r"is missing.*ignore_data_skip=True"):
        make(ds.feed(7)).train(True)
    afresh = make(ds.feed(7), ignore_data_skip=True, num_train_epochs=1)
    afresh.train(True)
    assert afresh.seen[:7] == list(range(7))


def test_a_ragged_column_reaches_the_models_device(make):
    trainer = make()
    trainer.args.__dict__["_setup_devices"] = torch.device("meta")
    inputs = trainer._prepare_inputs({"ids": rf.Ragged(torch.arange(3), torch.tensor([0, 3]))})
    assert inputs["ids"].values.is_meta


def test_mistakes_are_named(ds, make):
    with pytest.raises(ValueError, match="world_size=2, but the Trainer's data-parallel size is 1"):
        make(ds.feed(4, rank=0, world_size=2)).train()
    with pytest.raises(TypeError, match="a dict of inputs, not <class 'tuple'>"):
        make(ds.feed(4, transform=lambda batch: (*batch.values(),))).train()
    trainer = make(ds.feed(8))
    trainer.eval_dataset, trainer.args.eval_on_start = DataLoader(trainer.train_dataset), True
    with pytest.raises(ValueError, match="Evaluating would move the training feed"):
        trainer.train()
    with pytest.warns(UserWarning, match="data_collator is not called"):
        make(collator=print).evaluate(ds.feed(8))
