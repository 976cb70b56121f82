"""The short form of tests/fuzz, and the limits that the readers state."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
import safetensors.numpy

import wherry as wy
import wherry_suites
from tests.fuzz.files import FIXTURES
from wherry.compiler import cell_file
from wherry.errors import UserError
from wherry_components.onnx import backend, load


@pytest.mark.parametrize(
    ("targets", "cases"), [("saved cell quantised conll onnx", 150), ("job", 30), ("public ops", 4000)]
)
def test_no_seeded_case_fails(targets, cases):
    command = [sys.executable, "-m", "tests.fuzz", *targets.split(), "--cases", str(cases)]
    finished = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr


@pytest.mark.parametrize("name", ["job-1", "sharded-job-1"])
def test_a_checkpoint_with_one_wrong_bit_is_passed_over(name, tmp_path, capfd):
    output = shutil.copytree(FIXTURES / name, tmp_path / name)
    path = max(output.rglob("*.safetensors"), key=lambda path: path.stat().st_size)
    content = path.read_bytes()
    path.write_bytes(content[:-999] + bytes([content[-999] ^ 1]) + content[-998:])
    options = {"max_steps": 20, "batch_size": 4, "lr": 1e-2, "model": FIXTURES / "bert", "train": FIXTURES / "rows.csv"}
    wherry_suites.finetune("text-classification", output=output, **options)
    assert "is damaged and is passed over" in capfd.readouterr().err


def _loop_with_another_result(cell):
    [body] = [
        cell["graphs"][node["apply"][1]["graph"]]
        for node in cell["graphs"][0]["nodes"]
        if node.get("apply", [0])[0] == {"primitive": "while_loop"}
    ]
    for key in ("results", "types"):
        body[key].append(body[key][-1])
    [loop] = [node for node in cell["graphs"][0]["nodes"] if node.get("apply", [0])[0] == {"primitive": "while_loop"}]
    loop["type"].append(loop["type"][-1])


def _calling(*inputs):
    return lambda cell: cell["graphs"][0]["nodes"].append({"apply": inputs, "type": None, "at": None})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (_loop_with_another_result, "a loop gives more than its state"),
        (_calling({"op": "softmax_rows"}, None, False), "wrong kinds of argument"),
        (_calling({"op": "softmax_backward"}, {"node": 0}, {"node": 1}, False), "does not fit the others"),
        (_calling({"graph": 1}), "should have been inlined"),
        (_calling("os.system", "true"), "cannot be called"),
        (lambda cell: cell.update(written=[0]), "writes do not fit"),
        (lambda cell: cell.update(padding=" " * cell_file.LONGEST_GRAPH), "more than 32 MiB"),
        (lambda cell: "[" * 10**6, "recursion"),
    ],
)
def test_a_hostile_cell_is_refused(change, message, tmp_path):
    arrays = safetensors.numpy.load_file(FIXTURES / "cell-1.cell")
    with safetensors.safe_open(FIXTURES / "cell-1.cell", "numpy") as file:
        header = file.metadata()
    text = change(cell := json.loads(header["cell"])) or json.dumps(cell)
    header |= {"cell": text, "sha256": cell_file._digest(text, arrays)}
    safetensors.numpy.save_file(arrays, tmp_path / "cell", header)
    with pytest.raises(UserError, match=message):
        wy.load_cell(tmp_path / "cell")


def test_a_cell_file_names_no_folder(tmp_path):
    wy.jit(lambda x: x + 1).compile(wy.ones(1)).save(tmp_path / "cell")
    assert b'\\"test_fuzzing.py' in (tmp_path / "cell").read_bytes()


@pytest.mark.parametrize(("key", "most"), [("num_hidden_layers", "1,024"), ("hidden_size", "16,777,216")])
def test_a_config_past_the_limits_is_refused_before_the_model_is_built(key, most, tmp_path):
    config = shutil.copytree(FIXTURES / "int8-1", tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {key: 2**31}))
    with pytest.raises(UserError, match=f"{key}.* to {most}"):
        wherry_suites.load(config.parent)


def test_an_onnx_model_reads_no_file_outside_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("secret").write_bytes(b"1234")
    Path("inner").mkdir()
    Path("inner/link").symlink_to(tmp_path / "secret")
    for location in ("secret", "../secret", str(tmp_path / "secret"), "link"):
        model = onnx.parser.parse_model(
            '<ir_version: 10, opset_import: ["" : 18]> g () => (uint8[4] y) {y = Identity(w)}'
        )
        weight = model.graph.initializer.add(name="w", dims=[4], data_type=onnx.TensorProto.UINT8, data_location=1)
        weight.external_data.add(key="location", value=location)
        Path("inner/model.onnx").write_bytes(model.SerializeToString())
        with pytest.raises(UserError, match="not a valid ONNX model"):
            load("inner/model.onnx")
        with pytest.raises(UserError, match="in another file"):
            backend.prepare(model)
