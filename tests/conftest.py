import os
from contextlib import contextmanager

import pytest

import wherry as wy

os.environ["HF_HUB_ETAG_TIMEOUT"] = "3600"  # the oracles download too; see _LONGEST_WAIT in wherry_suites.zoo.hub


def pytest_addoption(parser):
    parser.addoption("--emulate-gpu", action="store_true", help="run the tests marked gpu on an emulated one")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU, or --emulate-gpu")
    config.addinivalue_line("markers", "real_gpu: needs what is not emulated")
    config.addinivalue_line("markers", "system: needs system packages or namespaces; `make test-all` runs it")
    config.addinivalue_line("markers", "unsanitized: needs the real allocator, so `make sanitize` leaves it out")
    config.emulated_driver = None
    if config.option.emulate_gpu:
        from tests.gpu import emulation

        config.emulated_driver = emulation.install()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := wy.cuda.unavailable_reason()):
        pytest.skip(reason)
    if item.get_closest_marker("real_gpu") and item.config.emulated_driver:
        pytest.skip("the emulation has no NVIDIA libraries or timing")


GPU = pytest.param("cuda", marks=pytest.mark.gpu)


@pytest.fixture(params=["cpu", GPU])
def device(request):
    return request.param


@pytest.fixture(params=[*wy.cpu.instruction_sets(), GPU])
def every_device(request):
    """The GPU, and the CPU once for each set of kernels."""
    if request.param == "cuda":
        yield "cuda"
    else:
        with _using(request.param):
            yield "cpu"


@contextmanager
def _using(instruction_set):
    usual = wy.cpu.get_instruction_set()
    wy.cpu.set_instruction_set(instruction_set)
    yield
    wy.cpu.set_instruction_set(usual)


@pytest.fixture(autouse=True)
def _gpu_only_when_marked(request, monkeypatch):
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        monkeypatch.setattr(wy.cuda, "unavailable_reason", lambda: "this test is for the CPU")


@pytest.fixture(autouse=True)
def _seeded():
    wy.manual_seed(0)


@pytest.fixture(params=wy.cpu.instruction_sets())
def instruction_set(request):
    """Runs a test once for each set of kernels that this machine has."""
    with _using(request.param):
        yield request.param


@pytest.fixture
def threads():
    """`wy.set_num_threads`, undone after the test."""
    usual = wy.get_num_threads()
    yield wy.set_num_threads
    wy.set_num_threads(usual)
