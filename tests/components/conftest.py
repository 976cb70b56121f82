import pytest

import wherry_suites
from tests.suites.conftest import jobs, llama, pictures, resnet, tiny  # noqa: F401
from tests.suites.models import IMAGES, PAIRS, TASK, TRAIN, VECTORS, make_tiny, make_vision


def _tuned(factory, task, model, train, **options):
    folder = factory.mktemp(task)
    wherry_suites.finetune(task, model=model, train=train, output=folder, device="cpu", quiet=True, **options)
    return folder


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    return _tuned(tmp_path_factory, TASK, make_tiny(tmp_path_factory.mktemp("bert")), TRAIN, epochs=15, lr=3e-3)


@pytest.fixture(scope="session")
def embedder(tmp_path_factory):
    return _tuned(tmp_path_factory, VECTORS, make_tiny(tmp_path_factory.mktemp("bert")), PAIRS, max_steps=1)


@pytest.fixture(scope="session")
def seer(tmp_path_factory, pictures):  # noqa: F811
    """A ResNet that tells the pictures' tints apart."""
    import transformers

    model = make_vision(tmp_path_factory.mktemp("resnet"), transformers.ResNetModel)
    return _tuned(tmp_path_factory, IMAGES, model, pictures, max_steps=20, lr=1e-2)
