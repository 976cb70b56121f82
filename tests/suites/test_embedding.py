"""The embedding task, against sentence-transformers."""

import numpy as np
import pytest
import scipy.stats
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import losses, modules

import wherry_suites
from tests.oracle import assert_close
from tests.suites.models import MINILM, PAIRS, ROWS, VECTORS, gradient_of, start
from wherry_suites import UserError

TEXTS = [row["text"] for row in ROWS]


def embeddings(folder, texts):
    return np.array([row["embedding"] for row in wherry_suites.load(folder, precision="fp32").predict(texts)])


def test_the_export_opens_in_sentence_transformers_with_the_same_vectors(tmp_path):
    wherry_suites.finetune(VECTORS, model=MINILM, train=PAIRS, output=tmp_path, max_steps=2, batch_size=8)
    texts = [*TEXTS[:5], "long " * 400]
    np.testing.assert_allclose(embeddings(tmp_path, texts), SentenceTransformer(str(tmp_path)).encode(texts), 0, 1e-5)


def test_a_models_own_pooling_is_kept_and_other_modules_are_refused(tiny, tmp_path):
    parts = [modules.Transformer(str(tiny), max_seq_length=9), modules.Pooling(32, "cls")]
    SentenceTransformer(modules=parts).save(str(tmp_path / "cls"))
    start(tmp_path / "cls", PAIRS, task=VECTORS)[0].export(tmp_path / "out")
    for folder in ("cls", "out"):
        expected = SentenceTransformer(str(tmp_path / folder)).encode(TEXTS)
        np.testing.assert_allclose(embeddings(tmp_path / "cls", TEXTS), expected, 0, 1e-5)
    for refused, message in [
        ([modules.Pooling(32, "max")], "pooling_mode='max'"),
        ([parts[1], modules.Dense(32, 8)], "'Dense'"),
    ]:
        SentenceTransformer(modules=[parts[0], *refused]).save(str(tmp_path / "other"))
        with pytest.raises(UserError, match=message):
            start(tmp_path / "other", PAIRS, task=VECTORS)


@pytest.mark.parametrize("third", [None, "negative", "score"])
def test_the_loss_and_its_gradient_are_those_of_sentence_transformers(tiny, third):
    columns = {"anchor": TEXTS[:6], "positive": TEXTS[6:12]}
    columns |= {"negative": TEXTS[12:18]} if third == "negative" else {}
    scores = {"score": [0.5, 4, 2, 2, 1, 5]} if third == "score" else {}
    rows = [dict(zip(columns | scores, row, strict=True)) for row in zip(*(columns | scores).values(), strict=True)]
    task, trainer = start(tiny, rows, task=VECTORS, dropout=0, micro_batch_size=4)
    theirs = SentenceTransformer(str(tiny)).eval()
    measure = (losses.CoSENTLoss if scores else losses.MultipleNegativesRankingLoss)(theirs)
    expected = measure([theirs.preprocess(texts) for texts in columns.values()], torch.tensor(scores.get("score", [])))
    expected.backward()
    assert_close(gradient_of(trainer, range(6))[0], expected, 1e-5)
    assert_close(
        task.model.backbone.words.weight.grad, theirs[0].auto_model.embeddings.word_embeddings.weight.grad, 1e-4
    )


@pytest.mark.parametrize(
    "rows",
    [
        [("my card", "billing"), ("a refund", "Billing")],
        [("my card", "billing"), ("my card", "account")],
        [("my card", "billing", "billing")],
        [("my card", "billing", "my card")],
    ],
)
@pytest.mark.parametrize("micro_batch_size", [None, 1])
def test_a_text_that_belongs_with_the_anchor_is_never_its_negative(tiny, rows, micro_batch_size):
    rows = [dict(zip(("anchor", "positive", "negative"), row, strict=False)) for row in rows]
    trainer = start(tiny, rows, task=VECTORS, micro_batch_size=micro_batch_size)[1]
    assert gradient_of(trainer, range(len(rows)))[0] == 0


def test_it_learns_and_its_scores_follow_from_its_vectors(tiny, tmp_path):
    metrics = wherry_suites.finetune(
        VECTORS, model=tiny, train=PAIRS, eval=PAIRS, output=tmp_path, epochs=3, lr=3e-3, precision="fp32"
    )
    kinds = sorted({row["category"] for row in ROWS})
    cosines = embeddings(tmp_path, TEXTS) @ embeddings(tmp_path, kinds).T
    own = cosines[np.arange(100), [kinds.index(row["category"]) for row in ROWS]]
    ranks = (cosines >= own[:, None]).sum(1)
    assert (metrics["accuracy"], metrics["mrr"]) == pytest.approx((np.mean(ranks == 1), np.mean(1 / ranks)))
    assert 0.4 < metrics["accuracy"] < 1

    predictor, scored = (
        wherry_suites.load(tmp_path, precision="fp32"),
        [x | {"score": n % 3} for n, x in enumerate(PAIRS)],
    )
    assert [row["score"] for row in predictor.predict(scored)] == pytest.approx(own, abs=1e-5)
    scores, truth = predictor.evaluate(scored), np.arange(100) % 3
    assert scores["spearman"] == pytest.approx(scipy.stats.spearmanr(own, truth)[0], abs=1e-5)
    assert scores["pearson"] == pytest.approx(scipy.stats.pearsonr(own, truth)[0], abs=1e-5)
