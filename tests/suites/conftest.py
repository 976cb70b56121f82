import pytest
import transformers

from tests.suites.models import (
    IMAGES,
    LANGUAGE,
    PAIRS,
    QUESTIONS,
    ROWS,
    TAGGED,
    TASK,
    TOKENS,
    TRAIN,
    VECTORS,
    make_decoder,
    make_pictures,
    make_tiny,
    make_vision,
)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A two-layer BERT with random weights and no head."""
    return make_tiny(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return make_decoder(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    return make_pictures(tmp_path_factory.mktemp("pictures"))


@pytest.fixture(scope="session")
def resnet(tmp_path_factory):
    return make_vision(tmp_path_factory.mktemp("resnet"), transformers.ResNetModel)


@pytest.fixture(scope="session")
def jobs(tiny, llama, pictures, resnet, tmp_path_factory):
    """The options of a small job of each kind; see KINDS."""
    gpt2 = make_decoder(tmp_path_factory.mktemp("gpt2"), transformers.GPT2LMHeadModel, None)
    vit = make_vision(tmp_path_factory.mktemp("vit"))
    scored = [pair | {"score": number % 5} for number, pair in enumerate(PAIRS)]
    sets = [{"text": row["text"], "labels": row["text"].split()[:2]} for row in ROWS]
    return {
        "labels": {"task": TASK, "model": tiny, "train": TRAIN},
        "sets": {"task": TASK, "model": tiny, "train": sets},
        "numbers": {"task": TASK, "model": tiny, "train": scored, "problem": "regression", "text_column": "anchor",
                    "pair_column": "positive", "label_column": "score"},
        "tags": {"task": TOKENS, "model": tiny, "train": TAGGED, "max_length": 12},
        "pairs": {"task": VECTORS, "model": tiny, "train": PAIRS},
        "triplets": {"task": VECTORS, "model": tiny, "train": [pair | {"negative": "my card"} for pair in PAIRS]},
        "scores": {"task": VECTORS, "model": tiny, "train": scored},
        "blocks": {"task": LANGUAGE, "model": gpt2, "train": TRAIN, "text_column": "text", "max_length": 16},
        "chat": {"task": LANGUAGE, "model": llama, "train": QUESTIONS},
        "vit": {"task": IMAGES, "model": vit, "train": pictures},
        "resnet": {"task": IMAGES, "model": resnet, "train": pictures},
    }  # fmt: skip
