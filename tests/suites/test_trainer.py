import json
import math

import numpy as np
import pytest

import wherry as wy
import wherry_suites
from tests.oracle import assert_close
from tests.suites.models import KINDS, LANGUAGE, TASK, TEST, TRAIN, gradient_of, start
from wherry._modes import tracing
from wherry._nested import tensors_in
from wherry_suites import UserError
from wherry_suites.data.batches import on_device
from wherry_suites.hardware import Hardware
from wherry_suites.tasks.text_classification import TextClassification
from wherry_suites.zoo import PackedTokens


@pytest.mark.parametrize("rows", [[0, 1], [2, 1, 0]])
def test_micro_batches_change_neither_loss_nor_gradient_even_with_dropout(tiny, rows):
    data = [{"text": "my " * 9, "label": "a"}, {"text": "order " * 99, "label": "b"}, {"text": "card", "label": "b"}]
    trainers = [start(tiny, data, micro_batch_size=size, dropout=0.2)[1] for size in (3, 2, 1)]
    assert trainers[0].examples.costs.tolist() == [11, 101, 3]
    whole, *split = (gradient_of(trainer, rows) for trainer in trainers)
    assert_close(split, [whole] * 2, 1e-5)
    assert gradient_of(start(tiny, data, dropout=0)[1], rows)[0] != whole[0]


def test_the_loss_is_a_mean_over_scored_items_not_over_micro_batches(llama):
    data = [{"text": "a" + "~" * size} for size in (8, 98, 30)]
    trainers = [start(llama, data, task=LANGUAGE, micro_batch_size=size)[1] for size in (None, 2, 1)]
    assert trainers[0].examples.items.tolist() == [10, 100, 32]
    for rows in ([0, 1], [0, 2, 1]):
        alone = [gradient_of(trainers[0], [row])[0].item() for row in rows]
        whole, *split = (gradient_of(trainer, rows) for trainer in trainers)
        assert whole[0].item() == pytest.approx(np.average(alone, weights=trainers[0].examples.items[rows]), abs=1e-5)
        assert_close(split, [whole] * 2, 1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_neither_splitting_nor_filler_nor_checkpointing_changes_a_step(jobs, kind, monkeypatch):
    options, rows = jobs[kind] | {"dropout": 0.1}, [9, 3, 4, 17, 0, 11, 2]
    trainer = start(**options)[1]
    expected = gradient_of(trainer, rows), trainer.model.state_dict()
    changes = [{"checkpoint_activations": True}] + [{"micro_batch_size": 3}] * (kind != "resnet")  # it has batch norm
    for filler in (False, True):
        monkeypatch.setattr(Hardware, "filler", filler)
        for change in [*changes, *[{}] * filler]:
            trainer = start(**options | change)[1]
            assert_close((gradient_of(trainer, rows), trainer.model.state_dict()), expected, 2e-5)


@pytest.mark.parametrize("kind", ["labels", "tags", "pairs", "blocks", "chat"])
def test_filler_rounds_sizes_up_to_a_few(jobs, kind):
    task, trainer = start(**jobs[kind])
    plain, filled = (task.batch(trainer.examples, np.arange(40), filler, 0) for filler in (False, True))
    assert len(filled["offsets"]) == len(plain["offsets"]) + 8
    assert np.diff(filled["offsets"]).min() > 0
    assert filled["offsets"][-1] == len(filled["ids"]) < 1.125 * len(plain["ids"]) + 72
    assert len(filled["ids"]) % 64 == len(filled.get("places", ())) % 64 == 0


@pytest.mark.parametrize("kind", KINDS)
def test_a_loss_that_was_recorded_on_one_batch_can_be_replayed_on_another(jobs, kind):
    task, trainer = start(**jobs[kind])
    batches = [task.batch(trainer.examples, np.arange(row, row + 2), True, 0) for row in range(16)]
    shapes = [[array.shape for array in batch.values()] for batch in batches]
    first, second = [batch for batch, own in zip(batches, shapes, strict=True) if own == max(shapes, key=shapes.count)][
        :2
    ]
    task.model.eval()
    inputs, calls = on_device(first, "cpu"), []

    def note(op, arguments):
        calls.append((op, arguments, op.apply(arguments)))
        return calls[-1][2]

    with wy.no_grad():
        with tracing(note):
            recorded = task.loss(inputs)
        fresh = {id(inputs[name]): tensor for name, tensor in on_device(second, "cpu").items()}

        def renewed(value):
            return type(value)(map(renewed, value)) if type(value) in (list, tuple) else fresh.get(id(value), value)

        for op, arguments, result in calls:
            fresh.update(zip(map(id, tensors_in(result)), tensors_in(op.apply(renewed(arguments))), strict=True))
        assert fresh[id(recorded)] == task.loss(on_device(second, "cpu")) != recorded


@pytest.mark.parametrize("kind", ["labels", "chat"])
def test_packed_rows_do_not_see_each_other(jobs, kind):
    task, trainer = start(**jobs[kind])
    rows, model = list(trainer.examples["ids"][np.arange(5)]), task.model.eval()
    assert_close(model(PackedTokens.pack(rows)), wy.cat([model(PackedTokens.pack([row])) for row in rows]), 1e-6)


def test_each_epoch_has_every_row_once_in_its_own_order(tiny):
    _, trainer = start(tiny, epochs=2, batch_size=32)
    batches = [trainer.rows_at(step).tolist() for step in range(trainer.total_steps)]
    assert list(map(len, batches)) == [32, 32, 32, 4] * 2
    first, second = (np.concatenate(part).tolist() for part in (batches[:4], batches[4:]))
    assert first != second
    assert sorted(first) == sorted(second) == list(range(100))
    assert start(tiny, seed=1)[1].rows_at(0).tolist() != batches[0]


def test_training_leaves_the_callers_random_state_alone(tiny):
    _, trainer = start(tiny)
    before = wy.get_rng_state()
    trainer.advance()
    assert wy.equal(wy.get_rng_state(), before)


@pytest.fixture
def spoil(monkeypatch):
    """Passes the loss of the chosen calls through a function."""

    def install(calls, change):
        usual, counter = TextClassification.loss, iter(range(10**6))
        monkeypatch.setattr(
            TextClassification, "loss", lambda *a: change(usual(*a)) if next(counter) in calls else usual(*a)
        )

    return install


@pytest.mark.parametrize(
    "change",
    [lambda loss: loss * math.nan, lambda loss: loss + math.inf, lambda loss: loss + (loss - loss).sqrt()],
    ids=["NaN loss", "infinite loss with a finite gradient", "finite loss with a NaN gradient"],
)
def test_a_step_that_is_not_finite_updates_nothing(tiny, spoil, change):
    spoil({2}, change)
    _, trainer = start(tiny)
    trainer.advance()
    trainer.advance()

    def snapshot():
        moments = [tensor for state in trainer.optimizer.state.values() for tensor in state.values()]
        return [tensor.detach().clone() for tensor in trainer.parameters + moments]

    before = snapshot()
    assert math.isnan(trainer.advance())
    assert_close(snapshot(), before, 0)
    assert math.isfinite(trainer.advance())


def test_a_skipped_step_is_logged(tiny, tmp_path, spoil, capsys):
    spoil({2}, lambda loss: loss * math.nan)
    wherry_suites.finetune(TASK, model=tiny, train=TRAIN, eval=TEST, output=tmp_path, max_steps=5)
    assert "step 3: the loss or its gradient is NaN" in capsys.readouterr().err
    figures = json.loads((tmp_path / "metrics.json").read_text())["train"]
    assert (figures["skipped_steps"], figures["losses"][2]) == (1, None)


@pytest.mark.parametrize(
    ("steps", "lr", "message"),
    [(50, 1e30, "10 steps in a row"), (1, 1e30, "loss is not finite"), (1, 1e300, "weights")],
)
def test_a_job_that_diverges_fails_and_exports_nothing(tiny, tmp_path, steps, lr, message):
    with pytest.raises(UserError, match=f"{message}.*lower --lr"):
        wherry_suites.finetune(TASK, model=tiny, train=TRAIN, output=tmp_path, max_steps=steps, lr=lr)
    assert not list(tmp_path.rglob("*.safetensors"))
    assert wherry_suites.finetune(TASK, model=tiny, train=TRAIN, output=tmp_path, max_steps=2)["train"]["steps"] == 2
