import json
import math

import numpy as np
import pytest

import wherry as wy
import wherry_suites
from tests.oracle import assert_close
from tests.suites.models import TASK, TEST, TRAIN, start
from wherry_suites import UserError
from wherry_suites.hardware import Hardware
from wherry_suites.job import Recipe
from wherry_suites.tasks.text_classification import TextClassification
from wherry_suites.training.trainer import Trainer


def gradient_of(trainer, rows):
    loss = trainer.mean_loss(np.array(rows))
    return loss, [parameter.grad for parameter in trainer.parameters]


@pytest.mark.parametrize("rows", [[0, 1], [2, 1, 0]])
def test_micro_batches_change_neither_loss_nor_gradient_even_with_dropout(tiny, rows):
    data = [{"text": "my " * 9, "label": "a"}, {"text": "order " * 99, "label": "b"}, {"text": "card", "label": "b"}]
    trainers = [start(tiny, data, micro_batch_size=size, dropout=0.2)[1] for size in (3, 2, 1)]
    assert trainers[0].examples.costs.tolist() == [11, 101, 3]
    whole, *split = (gradient_of(trainer, rows) for trainer in trainers)
    assert_close(split, [whole] * 2, 1e-5)
    assert gradient_of(start(tiny, data, dropout=0)[1], rows)[0] != whole[0]


class Sequences:
    """A task that the suites do not have: every element of a row is scored."""

    summary = ""

    def __init__(self, *lengths):
        self.rows, self.costs = [wy.randn(length, 1) for length in lengths], np.array(lengths)

    def scored_items(self, rows):
        return int(self.costs[rows].sum())


@pytest.mark.parametrize("micro_batch_size", [None, 1])
def test_the_loss_is_a_mean_over_scored_items_not_over_micro_batches(micro_batch_size):
    model, data = wy.nn.Linear(1, 1), Sequences(11, 101, 5000)
    trainer = Trainer(
        model,
        lambda data, rows: sum(model(data.rows[row]).square().sum() for row in rows),
        data,
        Recipe(micro_batch_size=micro_batch_size),
        Hardware("fp32"),
    )
    for rows in ([0, 1], [0, 2, 1]):
        expected = model(wy.cat([data.rows[row] for row in rows])).square().mean()
        assert_close(gradient_of(trainer, rows), (expected, wy.autograd.grad(expected, trainer.parameters)), 1e-5)
        model.zero_grad()


def test_packed_rows_do_not_see_each_other(tiny):
    task, trainer = start(tiny)
    tokens, model = trainer.examples.tokens, task.model.eval()
    alone = [model(tokens.batch(np.array([row]))) for row in range(5)]
    assert_close(model(tokens.batch(np.arange(5))), wy.cat(alone), 1e-6)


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
