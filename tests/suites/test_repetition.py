"""Inference is compiled once its shapes repeat, and gives the same results."""

import pytest

import wherry_suites
from tests.suites.models import start
from wherry_suites import repetition


@pytest.mark.parametrize("kind", ["labels", "tags", "triplets", "vit", "resnet"])
def test_evaluation_between_steps(jobs, kind, monkeypatch):
    task, trainer = start(**jobs[kind])
    examples, scores = task.read(jobs[kind]["train"], {}, labelled=True), []
    for _ in range(2):
        trainer.advance()
        for calls in (10**9, 0):
            monkeypatch.setattr(repetition, "CALLS_BEFORE_COMPILING", calls)
            scores.append(task.score(examples))
        assert scores[-1] == pytest.approx(scores[-2], rel=1e-4)
    assert scores[-1] != scores[0] and len(task._compiled._entries) == task._calls_with.cache_info().currsize


def test_generation(llama, monkeypatch):
    predictor, prompts = wherry_suites.load(llama, device="cpu"), ["where is my", "my card has not"]
    predictor.task.ends.clear()
    expected = [predictor.generate(prompt, max_new_tokens=12) for prompt in prompts]
    generator = predictor.task.generator
    assert generator._compiled is None
    monkeypatch.setattr(repetition, "CALLS_BEFORE_COMPILING", 25)
    assert [predictor.generate(prompt, max_new_tokens=12) for prompt in prompts] == expected
    assert len(generator._compiled._entries) == 1
