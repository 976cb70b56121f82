"""Cells, their instances, their files and their profiles."""

import json
import threading

import numpy as np
import pytest
import safetensors.numpy

import wherry as wy
from tests.core.jit.programs import flow, mlp
from tests.oracle import assert_close, run_python
from wherry import nn
from wherry.compiler import cell_file
from wherry.errors import UserError


def test_an_instance_computes_in_its_own_memory():
    function = flow()
    cell = wy.jit(function).compile(wy.zeros(1, 256))
    run, other = cell.instance(), cell.instance()
    x, [y] = run["x"], run.outputs
    for _ in range(2):
        x[...] = wy.randn(1, 256).numpy()
        allocated = wy.cpu.memory_allocated()
        run.compute()
        assert wy.cpu.memory_allocated() == allocated
        assert_close(wy.tensor(y), function(wy.tensor(x)))
    assert not other.outputs[0].any()


def test_instances_run_in_several_threads():
    function, failures = flow(300, 500), []
    cell = wy.jit(function).compile(wy.zeros(40, 300))

    def work(x):
        run, expected = cell.instance(), function(x).numpy()
        for _ in range(40):
            run["x"] = x
            run.compute()
            failures.append(not np.allclose(run.outputs[0], expected, atol=1e-6))

    workers = [threading.Thread(target=work, args=(wy.randn(40, 300),)) for _ in range(4)]
    [worker.start() for worker in workers]
    [worker.join() for worker in workers]
    assert len(failures) == 160 and not any(failures)


def test_only_a_cell_freezes_weights_and_it_still_draws():
    model, x = mlp(nn.Dropout()), wy.randn(4, 6)
    drawing = wy.jit(model).compile(x)
    assert not wy.equal(drawing(x), drawing(x))
    cell, before = wy.jit(model.eval()).compile(x), model(x)
    nn.init.zeros_(model[0].weight)
    assert_close(cell(x), before)


def test_what_does_not_fit_is_named():
    cell = wy.jit(flow()).compile(wy.zeros(1, 256))
    with pytest.raises(ValueError, match=r"compiled for x: float32\[1x256\], got float32\[2x256\]"):
        cell(wy.zeros(2, 256))
    with pytest.raises(ValueError, match=r"got float64\[1x256\]"):
        cell.instance()["x"] = np.zeros((1, 256))
    with pytest.raises(KeyError, match="no input 'y'; it has x"):
        cell.instance()["y"]
    with pytest.raises(TypeError, match="takes x, got 0"):
        cell()


@pytest.fixture
def saved(tmp_path):
    model, count = nn.Sequential(nn.Conv1d(2, 4, 3), nn.Flatten(), nn.Linear(16, 4)), wy.zeros(())

    def function(x):
        with wy.autocast("cpu"):
            y = model(x).float()
        total, _ = wy.scan(
            lambda total, row: (wy.cond(row[0] > 0, wy.add, wy.sub, (total, row)), None), y[0], y[..., :]
        )
        return wy.linalg.inv(y + 9 * wy.eye(4)) * count.add_(1), total

    cell = wy.jit(function).compile(wy.zeros(4, 2, 6))
    cell.save(tmp_path / "model.cell")
    return cell, tmp_path / "model.cell"


def test_a_file_loads_without_the_source(saved):
    cell, path = saved
    printed = run_python(f"""
        run = wy.load_cell({str(path)!r}).instance()
        run["x"] = wy.arange(48.0).view(4, 2, 6).sin()
        run.compute(), run.compute()
        print([output.tolist() for output in run.outputs])
    """)
    x = wy.arange(48.0).view(4, 2, 6).sin()
    assert json.loads(printed) == [output.tolist() for output in (cell(x), cell(x))[1]]


def test_a_damaged_file_is_named(saved):
    _, path = saved
    whole = path.read_bytes()
    for content, message in [
        (whole[:-9], "damaged"),
        (b"", "damaged"),
        (whole[:-1] + bytes([whole[-1] ^ 1]), "checksum"),
        (whole.replace(b"convolve", b"convolvf"), "checksum"),
        (whole.replace(b'"version":"1"', b'"version":"7"'), "version 7"),
        (safetensors.numpy.save({"x": np.zeros(1)}), "no cell file"),
    ]:
        path.write_bytes(content)
        with pytest.raises(UserError, match=f"model.cell.*{message}"):
            wy.load_cell(path)


@pytest.mark.parametrize(("old", "new"), [('"convolve"', '"os.system"'), ("[4, 2, 6]", "[4, 2, 9]")])
def test_a_file_with_a_right_checksum_is_still_checked(saved, old, new):
    _, path = saved
    with safetensors.safe_open(path, "numpy") as file:
        header, arrays = file.metadata(), safetensors.numpy.load_file(path)
    header["cell"] = header["cell"].replace(old, new)
    safetensors.numpy.save_file(arrays, path, header | {"sha256": cell_file._digest(header["cell"], arrays)})
    with pytest.raises(UserError, match="does not hold a valid cell"):
        wy.load_cell(path)


def test_python_ops_run_but_are_not_saved(tmp_path):
    @wy.custom.numpy_op()
    def positive(x):
        return x[x > 0]

    cell = wy.jit(lambda x: positive(x * 2) + 1).compile(wy.zeros(2))
    assert cell(wy.ones(2)).tolist() == [3, 3]
    with pytest.raises(RuntimeError, match=r"test_cells.py:\d+: positive.* depends on the data"):
        cell(wy.zeros(2))
    with pytest.raises(TypeError, match="holds no code"):
        cell.save(tmp_path / "model.cell")


def test_profile():
    profile = wy.jit(flow()).compile(wy.zeros(1, 256)).instance().profile(0.01)
    product, rest = profile
    assert (product.name, product.kernel, product.flops) == ("linear_activation relu", "matmul", 2 * 256 * 64)
    assert product.bytes == 4 * (256 + 256 * 64 + 64 + 64) and product.gflops > 0
    assert rest.name == "amax sub exp sum reciprocal mul" and product.share + rest.share == pytest.approx(1)
    assert "GFLOP/s" in str(profile) and "programs.py" in str(profile)
