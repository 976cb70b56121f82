"""Text classification beyond one label for one text."""

import pytest
import torch
import transformers as tf

import wherry_suites
from tests.suites.models import ROWS, TASK, start
from wherry_suites import UserError

TEXTS = [row["text"] for row in ROWS]
MARKED = [{"text": text, "labels": [word for word in ("my", "the", "to") if word in text.split()]} for text in TEXTS]
RATED = [
    {"sentence1": text, "sentence2": "my " * (n % 12 + 1), "label": 100 + n % 12 / 2} for n, text in enumerate(TEXTS)
]


def theirs_for(folder, *texts, labels=None):
    inputs = tf.AutoTokenizer.from_pretrained(folder)(*texts, padding=True, truncation=True, return_tensors="pt")
    return tf.AutoModelForSequenceClassification.from_pretrained(folder).requires_grad_(False)(**inputs, labels=labels)


def test_several_labels_a_row(tiny, tmp_path):
    metrics = wherry_suites.finetune(
        TASK, model=tiny, train=MARKED, eval=MARKED, output=tmp_path, epochs=25, lr=3e-3, precision="fp32"
    )
    truth = torch.tensor([[word in row["labels"] for word in ("my", "the", "to")] for row in MARKED])
    theirs = theirs_for(tmp_path, TEXTS, labels=truth.float())
    guesses = theirs.logits > 0
    right, total = (truth & guesses).sum(0), truth.sum(0) + guesses.sum(0)
    expected = {
        "accuracy": (truth == guesses).all(1).float().mean(),
        "f1": (2 * right / total).mean(),
        "micro_f1": 2 * right.sum() / total.sum(),
        "loss": theirs.loss,
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(
        {name: x.item() for name, x in expected.items()}, abs=1e-5
    )
    assert metrics["micro_f1"] > 0.6
    [answer] = wherry_suites.load(tmp_path, precision="fp32").predict(TEXTS[:1])
    assert list(answer["scores"].values()) == pytest.approx(theirs.logits[0].sigmoid().tolist(), abs=1e-5)
    assert answer["labels"] == [name for name, chance in answer["scores"].items() if chance > 0.5]


@pytest.mark.parametrize(("write", "problem"), [(repr, None), (" | ".join, "multi-label"), (",".join, "multi-label")])
def test_sets_of_labels_may_be_written_as_text(tiny, write, problem):
    rows = [row | {"labels": write(row["labels"])} for row in MARKED]
    assert start(tiny, rows, problem=problem)[1].examples.digest() == start(tiny, MARKED)[1].examples.digest()


def test_a_number_for_a_pair_of_texts(tiny, tmp_path):
    metrics = wherry_suites.finetune(
        TASK, model=tiny, train=RATED, eval=RATED, output=tmp_path, epochs=15, lr=1e-2, max_length=24, precision="fp32"
    )
    assert metrics["spearman"] > 0.8
    assert metrics["mae"] < 1
    theirs = theirs_for(
        tmp_path, TEXTS, [row["sentence2"] for row in RATED], labels=torch.tensor([row["label"] for row in RATED])
    )
    assert metrics["loss"] == pytest.approx(theirs.loss.item(), abs=1e-4)
    predictor = wherry_suites.load(tmp_path, precision="fp32")
    assert [row["score"] for row in predictor.predict(RATED)] == pytest.approx(theirs.logits[:, 0].tolist(), abs=1e-4)
    with pytest.raises(UserError, match="holds the pair"):
        predictor.predict(TEXTS)


def test_a_few_numbers_are_labels_unless_regression_is_asked_for(tiny):
    rows = [{"text": text, "label": n % 5 / 2} for n, text in enumerate(TEXTS)]
    assert [start(tiny, rows, problem=problem)[0].problem for problem in (None, "regression")] == [
        "single-label",
        "regression",
    ]
    assert start(tiny, RATED, problem="single-label")[0].problem == "single-label"
    with pytest.raises(UserError, match=r"row 1, column 'score': expected a number .* got 'n/a'"):
        start(tiny, [{"text": "a", "note": "", "score": number / 4 or "n/a"} for number in range(20)])


def numbers(tiny, *written):
    return start(tiny, [{"text": "a", "label": text} for text in written], problem="regression")[1].examples["values"]


def test_decimal_commas_are_read_where_they_can_be_nothing_else(tiny):
    assert numbers(tiny, "1,250", "-3,5", "7", ",5e1", "\N{MINUS SIGN}0,125").tolist() == [1.25, -3.5, 7, 5, -0.125]
    for written, message in [
        (("7", "1,250"), "row 2, column 'label': 1,250 could be 1.250 or 1250"),
        (("1,5", "2.5"), "row 2, column 'label': this has a point, but row 1 has a decimal comma"),
        (("1", "1.234,5"), "expected a number"),
        (("1", "nan"), "expected a number"),
        (("1", "1e99"), "expected a number"),
    ]:
        with pytest.raises(UserError, match=message):
            numbers(tiny, *written)
