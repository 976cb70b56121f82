import math
import pickle

import pytest
import safetensors.numpy
import safetensors.torch
import torch

import wherry as wy
from tests.oracle import assert_close, run_python
from wherry._dtypes import DTYPES


def test_nested_state_comes_back_whole(tmp_path):
    state = {
        "tensors": [wy.arange(6).view(2, 3).t().to(dtype) for dtype in DTYPES.values()],
        0: (1, 2.5, None, "é", True, math.inf, wy.bfloat16),
        "0": {"a/b": wy.ones(()), "a": {"b": wy.zeros(0, 2)}, "tuple": []},
        "__metadata__": wy.ones(1),
    }
    wy.save(state, tmp_path / "state")
    assert_close(wy.load(tmp_path / "state"), state, 0)


def test_tied_tensors_are_stored_once_and_stay_tied(tmp_path):
    weight = wy.randn(100, 100)
    wy.save({"a": weight, "b": weight.detach(), "c": weight[0]}, tmp_path / "state")
    loaded = wy.load(tmp_path / "state")
    assert loaded["a"] is loaded["b"]
    assert_close(loaded["c"], weight[0], 0)
    assert (tmp_path / "state").stat().st_size < 1.1 * weight.nbytes


def test_a_flat_state_is_plain_safetensors_both_ways(tmp_path):
    ours, theirs = {"a.weight": wy.randn(2, 3).bfloat16()}, {"b": torch.randn(3).bfloat16()}
    wy.save(ours, tmp_path / "ours")
    safetensors.torch.save_file(theirs, tmp_path / "theirs")
    assert_close(ours, safetensors.torch.load_file(tmp_path / "ours"), 0)
    assert run_python(f"print(wy.load('{tmp_path}/theirs')['b'].tolist())") == str(theirs["b"].tolist())


def test_a_failed_save_leaves_the_old_file(tmp_path):
    path = tmp_path / "state"
    wy.save({"a": 1}, path)
    with pytest.raises(TypeError, match=r"Linear at 'model/0'.*state_dict"):
        wy.save({"model": [wy.nn.Linear(1, 1)]}, path)
    printed = run_python(f"""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        try:
            wy.save(wy.zeros(10_000), "{path}")
        except OSError as error:
            print(error)
    """)
    assert "could not write" in printed
    assert wy.load(path) == {"a": 1}
    assert list(tmp_path.iterdir()) == [path]


def test_other_files_are_refused(tmp_path):
    path = tmp_path / "state"
    wy.save({"a": wy.ones(100)}, path)
    strange = [{"wherry.structure": text} for text in ('{"tensor": "a"}', '{"eval": 1}', "[" * 100_000)]
    for content in [path.read_bytes()[:-1], b"", pickle.dumps({}), *(safetensors.numpy.save({}, m) for m in strange)]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a whole safetensors file"):
            wy.load(path)
    path.write_bytes(safetensors.numpy.save({}, {"wherry.version": "2"}))
    with pytest.raises(ValueError, match="newer version"):
        wy.load(path)
    with pytest.raises(FileNotFoundError):
        wy.load(tmp_path / "absent")
