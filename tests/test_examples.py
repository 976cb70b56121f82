import pytest

from tools import ported


@pytest.mark.parametrize("name", ported.NAMES)
def test_an_example_has_the_same_losses_under_both_libraries(name):
    ours, theirs = (ported.first_losses(name, library, 6) for library in ("wherry", "torch"))
    assert ours == pytest.approx(theirs, rel=5e-4)
    assert ours[-1] < ours[0]
