import dataclasses
import json

import pytest

import wherry as wy
import wherry_components as components
import wherry_suites
from tests.browser import MARKUP, check_layout, opened
from tests.oracle import assert_close
from tests.suites.models import WHERRY, run
from wherry import nn
from wherry_suites import UserError

TEXT = "my card was charged twice"


def make_model():
    return nn.Sequential(nn.Sequential(nn.Linear(3, 8), nn.ReLU()), nn.Sequential(nn.Linear(8, 1), nn.Tanh()))


def test_modules_are_replaced_frozen_and_tapped_by_pattern():
    model, x = make_model().eval(), wy.randn(2, 3)
    assert components.replace(model, "*.1", lambda _: nn.Dropout(1.0)) == ["0.1", "1.1"]
    assert components.freeze(model, "0") == ["0"]
    assert [p.requires_grad for p in model.parameters()] == [False, False, True, True]
    with components.tap(model, "0.0", wy.zeros_like) as outputs:
        assert_close(model(x), model[1][0].bias.expand(2, 1))
    assert not outputs["0.0"].any()
    assert_close(model(x), model[1][0](model[0][0](x)))
    with pytest.raises(UserError, match=r"no module 'head'; it has 0, 0\.0"):
        components.find(model, "head")


def test_for_a_linear_score_each_method_gives_the_terms():
    weights, x, baseline = wy.randn(3, 4), wy.randn(3, 4), wy.randn(3, 4)

    def score(batch):
        return (batch * weights).sum((1, 2))

    terms = (x - baseline) * weights
    assert_close(components.integrated_gradients(score, x, baseline).values, terms)
    assert_close(components.occlusion(score, x, baseline, wy.arange(3)[:, None]), terms.sum(1))


def test_integrated_gradients_find_a_narrow_step():
    values, change = components.integrated_gradients(
        lambda x: (300 * (x - 0.37)).tanh().sum(1), wy.ones(1), wy.zeros(1)
    )
    assert (values.item(), change) == pytest.approx((2, 2), rel=0.01)


def test_grad_cam_lights_where_the_feature_is():
    model, image = nn.Sequential(nn.Identity()), wy.zeros(2, 4, 4)
    image[0, 1, 2] = image[1, 3, 3] = 1
    heat = components.grad_cam(lambda x: model(x)[:, 0].mean((1, 2)), image, model, "0")
    assert heat.nonzero().tolist() == [[1, 2]]


def test_the_words_add_up_to_the_change_in_the_logit(classifier):
    explanation = json.loads(run([*WHERRY, "explain", classifier, "--text", TEXT]).stdout)
    assert explanation["label"] == wherry_suites.load(classifier).predict([TEXT])[0]["label"]
    assert [part["word"] for part in explanation["parts"]] == TEXT.split()
    assert sum(part["value"] for part in explanation["parts"]) == pytest.approx(explanation["change"], rel=0.02)


def test_occluding_a_lone_word_undoes_the_whole_change(classifier):
    whole, hidden = (components.explain(classifier, text="card", method=name) for name in (None, "occlusion"))
    assert hidden.parts[0]["value"] == pytest.approx(whole.change, abs=1e-4)


@pytest.mark.parametrize("method", ["integrated-gradients", "occlusion", "grad-cam"])
def test_the_cells_of_an_image_speak_for_its_tint(seer, pictures, method):
    explanation = components.explain(seer, image=pictures / "red" / "0.jpg", method=method)
    total = sum(part["value"] for part in explanation.parts)
    assert explanation.label == "red"
    assert total > 0
    assert sum(part["width"] * part["height"] for part in explanation.parts) == pytest.approx(1)
    assert method != "integrated-gradients" or total == pytest.approx(explanation.change, rel=0.02)


@pytest.mark.system
def test_a_users_text_and_label_stay_text_in_the_page(classifier, tmp_path):
    text = f"<script>card</script> {MARKUP} {'long' * 40}"
    explanation = dataclasses.replace(components.explain(classifier, text=text), label=MARKUP)
    explanation.parts[-1]["value"] = -100.0
    explanation.save(tmp_path / "page.html")
    with opened(tmp_path / "page.html") as page:
        assert page.locator("p.text").inner_text() == text
        assert page.title() == f"Why {MARKUP}"
        assert not page.locator("script, img, b").count()
        assert page.locator("td.number").last.inner_text() == "-100.000"
        check_layout(page, "explanation-text")


@pytest.mark.system
def test_the_cells_cover_the_image_in_the_page(seer, pictures, tmp_path):
    components.explain(seer, image=pictures / "red" / "0.jpg").save(tmp_path / "page.html")
    with opened(tmp_path / "page.html") as page:
        image = page.get_by_alt_text("Its parts, tinted")
        assert image.evaluate("image => image.naturalWidth") > 0
        whole, *cells = (own.bounding_box() for own in [image, *page.locator(".pair span").all()])
        area = sum(cell["width"] * cell["height"] for cell in cells)
        assert area == pytest.approx(whole["width"] * whole["height"], rel=0.01)
        check_layout(page, "explanation-image")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give --text"),
        ({"text": " "}, "no words"),
        ({"text": TEXT, "label": "other"}, "no label 'other'; its labels are"),
        ({"text": TEXT, "method": "grad-cam"}, "for convolutional models"),
    ],
)
def test_a_mistake_is_named(classifier, options, message):
    with pytest.raises(UserError, match=message):
        components.explain(classifier, **options)
