import pytest

import wherry as wy


@pytest.fixture(autouse=True)
def _seeded():
    wy.manual_seed(0)


@pytest.fixture(params=wy.cpu.instruction_sets())
def instruction_set(request):
    """Runs a test once for each set of kernels that this machine has."""
    usual = wy.cpu.get_instruction_set()
    wy.cpu.set_instruction_set(request.param)
    yield request.param
    wy.cpu.set_instruction_set(usual)


@pytest.fixture
def threads():
    """`wy.set_num_threads`, undone after the test."""
    usual = wy.get_num_threads()
    yield wy.set_num_threads
    wy.set_num_threads(usual)
