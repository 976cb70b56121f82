"""A damaged file is read, or refused with an error that the command line reports. Nothing else may happen."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors.numpy

import wherry as wy
from wherry.errors import UserError

from . import damage

FIXTURES = Path(__file__).parents[1] / "fixtures"
REFUSALS = UserError, OSError, MemoryError


def damage_safetensors(random, path, note, reseal=lambda header, arrays: header):
    """Its bytes, one of its arrays, or the JSON in its header."""
    wy.bfloat16.numpy  # noqa: B018  (makes the dtype known to NumPy)
    with safetensors.safe_open(path, "numpy") as file:
        header, arrays = file.metadata() or {}, {name: file.get_tensor(name) for name in sorted(file.keys())}
    described = header.keys() & {"cell", "wherry.structure"}
    if random.random() < 0.15:
        note(f"bytes of {path.name}")
        path.write_bytes(damage.data(random, path.read_bytes()))
        return
    if described and (not arrays or random.random() < 0.8):
        [key] = described
        header[key] = json.dumps(damage.tree(random, json.loads(header[key]), note))
    else:
        name = random.choice(list(arrays))
        arrays[name] = damage.array(random, arrays[name])
        note(f"{name} of {path.name} as {arrays[name].dtype}{arrays[name].shape}")
        if random.random() < 0.15:
            note(f"{name} of {path.name} dropped")
            del arrays[name]
    path.write_bytes(safetensors.numpy.save(arrays, reseal(header, arrays)))


def damage_folder(random, name, scratch, note, patterns):
    shutil.rmtree(folder := scratch / "folder", ignore_errors=True)
    shutil.copytree(FIXTURES / name, folder)
    path = random.choice(sorted(folder.rglob(random.choice(patterns))))
    if path.suffix == ".json":
        path.write_text(json.dumps(damage.tree(random, json.loads(path.read_text()), note)))
    else:
        damage_safetensors(random, path, note)
    return folder


def saved(scratch):
    def case(random, note):
        damage_safetensors(random, path := Path(shutil.copy(FIXTURES / "save-1.safetensors", scratch)), note)
        with suppress(ValueError):
            wy.load(path)

    return case


def cell(scratch):
    from wherry.compiler import cell_file

    def reseal(header, arrays):  # as an attacker would
        return header | {"sha256": cell_file._digest(header["cell"], arrays)}

    def case(random, note):
        damage_safetensors(random, path := Path(shutil.copy(FIXTURES / "cell-1.cell", scratch)), note, reseal)
        try:
            loaded = wy.load_cell(path)
        except UserError:
            return
        if "while_loop" not in str(loaded.graph):  # a valid loop need not end
            with suppress(Exception):
                loaded.instance().compute()
                loaded(*(wy.ones(x.shape, dtype=x.dtype) for x in loaded.inputs.values()))

    return case


def job(scratch):
    import wherry_suites

    options = {"max_steps": 20, "batch_size": 4, "lr": 1e-2, "precision": "fp32", "device": "cpu", "quiet": True}

    def case(random, note):
        name, patterns = random.choice(["job-1", "sharded-job-1"]), ["*.json", *["*.safetensors"] * 5]
        with suppress(*REFUSALS):
            wherry_suites.finetune(
                "text-classification",
                model=FIXTURES / "bert",
                train=FIXTURES / "rows.csv",
                output=damage_folder(random, name, scratch, note, patterns),
                callbacks=[lambda event: setattr(event, "stop", True)],
                **options,
            )

    return case


def quantised(scratch):
    import wherry_suites

    def case(random, note):
        name = random.choice(["int8-1", "int4-1", "language-int8-1"])
        folder = damage_folder(random, name, scratch, note, ["config.json", "*.safetensors"])
        with suppress(*REFUSALS):
            wherry_suites.load(folder, device="cpu").evaluate([{"text": "a cat is here", "label": "animal"}])

    return case


def conll(scratch):
    import wherry_suites

    texts = [
        "-DOCSTART- -X- O\n\nthe DT O\nold JJ B-age\ncat NN B-pet\n\na DT O\nowl NN B-pet\n",
        '# id = 1\n1\t"a"\tO\n2\tpear\tS-food\n\n1\tplum\tB-food\n2\tis\tE-food\n',
        "token\ttag\r\ndog\tB-pet\r\nwas\tO\r\n\r\ncat\tI-pet\r\n",
    ]
    kind = wherry_suites.tasks.task_named("token-classification")

    def case(random, note):
        note(content := damage.data(random, random.choice(texts).encode(random.choice(["utf-8"] * 3 + ["utf-16"]))))
        (path := scratch / f"words.{random.choice(['conll', 'txt', 'tsv'])}").write_bytes(content)
        with suppress(*REFUSALS):
            kind.begin(wherry_suites.job.Job(task=kind.name, model=FIXTURES / "bert", train=path, output=""))

    return case


_GRAPH = """
<ir_version: 10, opset_import: ["" : 18]>
model (float[1, 2, 4, 4] x) => (float[2, 2] y)
<float[2, 2, 1, 1] w = {1, 2, 3, 4}, int64[2] shape = {2, -1}, int64[2] rows = {1, 0}, int64[4] pads = {0, 1, 0, 1},
 int64[1] start = {0}, int64[1] stop = {2}, int64[1] axis = {1}, float[2] scale = {1, 2}>
{
    a = Conv <strides = [1, 1], pads = [0, 0, 0, 0], group = 1> (x, w)
    b = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (a)
    c = Reshape (b, shape)
    d = Gather <axis = 0> (c, rows)
    e = Pad (d, pads)
    f = Slice (e, start, stop, axis)
    g = Transpose <perm = [1, 0]> (f)
    h = Gemm <alpha = 0.5, transB = 1> (f, g)
    y = LayerNormalization <axis = -1> (h, scale)
}
"""


def onnx(scratch):
    import onnx.parser
    from google.protobuf import json_format

    from wherry_components.onnx import load

    model, path = onnx.parser.parse_model(_GRAPH), scratch / "model.onnx"

    def numbers(entry):  # protobuf's JSON has them as text
        return {
            key: [int(x) for x in value]
            if key in ("dims", "ints", "int64Data")
            else int(value)
            if key == "i"
            else value
            for key, value in entry.items()
        }

    def case(random, note):
        content = damage.data(random, model.SerializeToString())
        if random.random() < 0.7:
            tree = damage.tree(random, json.loads(json_format.MessageToJson(model), object_hook=numbers), note)
            with suppress(json_format.Error, TypeError):
                content = json_format.ParseDict(tree, onnx.ModelProto()).SerializeToString()
        path.write_bytes(content)
        try:
            module = load(path)
        except REFUSALS:
            return
        with suppress(Exception):  # shapes are known only now; the error names the node
            module(wy.from_numpy(np.ones((1, 2, 4, 4), np.float32)))

    return case


TARGETS = {target.__name__: target for target in (saved, cell, job, quantised, conll, onnx)}
