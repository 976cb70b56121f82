import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from onnx import helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner
from onnx.reference import ReferenceEvaluator
from tokenizers import Tokenizer

import wherry as wy
from wherry.errors import UserError
from wherry_components.onnx import Imported, Unsupported, backend, load

MINILM = "Xenova/all-MiniLM-L6-v2"
# These miss ONNX's relative bound: a float16 softmax by one step, and `1 + tanh` where the two nearly cancel.
OFF_BY_ROUNDING = {"test_attention_4d_causal_fp16_expanded": 2**-10, "test_geglu_tanh_expanded": 1e-6}


def arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in values]


def agree(case, expected, found):
    try:
        Runner.assert_similar_outputs(expected, found, case.rtol, case.atol)
    except AssertionError:
        return False
    return True


def test_the_node_tests_of_onnx_are_passed_or_refused():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    passed, missed = 0, {}
    for case in cases:
        try:
            prepared = backend.prepare(case.model)
            runs = [(arrays(outputs), prepared.run(arrays(inputs))) for inputs, outputs in case.data_sets]
        except Unsupported:
            continue
        if all(agree(case, expected, found) for expected, found in runs):
            passed += 1
        else:
            missed[case.name] = case, *runs[0]
    assert passed >= 1200

    for name, (case, expected, found) in missed.items():
        if name in OFF_BY_ROUNDING:
            np.testing.assert_allclose(found[0], expected[0], rtol=0, atol=OFF_BY_ROUNDING[name])
        else:  # graphs that cannot give the expected value: ONNX's own evaluator answers as we do
            evaluator = ReferenceEvaluator(case.model)
            theirs = evaluator.run(None, dict(zip(evaluator.input_names, arrays(case.data_sets[0][0]), strict=True)))
            assert agree(case, theirs, found), name


def model_of(*nodes, opset=17, element=onnx.TensorProto.FLOAT):
    x, y = (helper.make_tensor_value_info(name, element, [None]) for name in "xy")
    graph = helper.make_graph(nodes, "graph", [x], [y])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (model_of(helper.make_node("Frobnicate", ["x"], ["y"])), "operator Frobnicate"),
        (model_of(helper.make_node("Relu", ["x"], ["y"], domain="com.example")), "operator com.example.Relu"),
        (model_of(helper.make_node("Relu", ["x"], ["y"], slope=2)), "Relu: the attribute slope"),
        (model_of(helper.make_node("Relu", ["x"], ["y"], x=2)), "Relu: the attribute x"),
        (model_of(helper.make_node("Relu", ["x"], ["y"]), opset=6), "operator set 6"),
        (model_of(helper.make_node("Identity", ["x"], ["y"]), element=onnx.TensorProto.STRING), "type STRING"),
    ],
)
def test_what_is_not_offered_is_refused_by_name(model, cause):
    with pytest.raises(Unsupported, match=cause):
        Imported(model)


@pytest.mark.parametrize("content", [b"", b"not a model", None])
def test_a_file_that_is_no_model_is_refused(tmp_path, content):
    if content is not None:
        (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(UserError, match=r"model\.onnx"):
        load(tmp_path / "model.onnx")


@pytest.fixture(scope="module")
def minilm():
    return hf_hub_download(MINILM, "onnx/model.onnx")


def encoded(*texts):
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(list(texts))
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: wy.tensor([getattr(row, field) for row in rows]) for name, field in fields.items()}


@pytest.mark.parametrize("compiled", [False, True])
def test_minilm_answers_as_onnx_runtime_does(minilm, compiled):
    module, session = load(minilm), onnxruntime.InferenceSession(minilm)
    run = wy.jit(module) if compiled else module
    for inputs in (encoded("Where is my card?"), encoded("A", "The transfer has not come yet, a week on.", "Thanks!")):
        (expected,) = session.run(None, {name: x.numpy() for name, x in inputs.items()})
        with wy.no_grad():
            np.testing.assert_allclose(run(**inputs).numpy(), expected, atol=1e-4)


def test_minilm_can_be_trained(minilm):
    module, inputs = load(minilm), encoded("I lost my card", "My card has come")
    optimizer = wy.optim.AdamW(module.parameters(), 1e-4)
    losses = []
    for _ in range(5):
        optimizer.zero_grad()
        loss = wy.nn.functional.cross_entropy(module(**inputs)[:, 0, :2], wy.tensor([0, 1]))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert all(weight.grad is not None for weight in module.parameters())
    assert losses[-1] < losses[0] / 2
