import pytest

from tests.suites.models import make_tiny


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A two-layer BERT with random weights and no head."""
    return make_tiny(tmp_path_factory.mktemp("tiny"))
