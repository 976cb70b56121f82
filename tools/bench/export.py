"""ONNX Runtime on Wherry's export of MiniLM, beside the usual export of it."""

import argparse
import tempfile
from functools import partial

from .harness import best_time, machine, print_table, require_agreement

MODEL, USUAL = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
SHAPES = [(1, 16), (1, 128), (32, 32), (8, 256)]


def run(options: argparse.Namespace) -> None:
    import numpy as np
    import onnxruntime
    from huggingface_hub import hf_hub_download

    import wherry as wy
    import wherry_components

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = wy.get_num_threads()
    settings.add_session_config_entry("session.force_spinning_stop", "1")  # or the idle session keeps a core
    with tempfile.TemporaryDirectory() as folder:
        [own] = wherry_components.export(MODEL, onnx=f"{folder}/model.onnx")["files"]
        sessions = [onnxruntime.InferenceSession(x, settings) for x in (own, hf_hub_download(USUAL, "onnx/model.onnx"))]
    print(machine(), "\n")
    random, rows = np.random.default_rng(0), []
    for batch, length in SHAPES:
        ids = random.integers(1000, 20000, (batch, length))
        real = np.arange(length) < np.linspace(length, length // 2, batch)[:, None]
        inputs = {"input_ids": ids, "attention_mask": real.astype(np.int64), "token_type_ids": np.zeros_like(ids)}
        calls = [partial(session.run, ["last_hidden_state"], inputs) for session in sessions]
        require_agreement("the states", *(call()[0][real] for call in calls), 1e-4)
        ours, usual = np.min([[best_time(call, 0.5) for call in calls] for _ in range(3)], 0)
        rows.append([f"{batch} x {length}", f"{ours * 1e3:.2f}", f"{usual * 1e3:.2f}", f"{usual / ours:.2f}x"])
    print_table(["rows x tokens", "Wherry's file, ms", f"{USUAL}, ms", "speed of Wherry's"], rows)
