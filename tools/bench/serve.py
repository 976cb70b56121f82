"""Requests a second for one text each, beside FastAPI around ONNX Runtime; then the memory under ten times the load.

Both serve MiniLM's embeddings in float32. The clients are coroutines of this process, on the same cores, over loopback.
"""

import argparse
import asyncio
import csv
import itertools
import json
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from .harness import machine, print_table, require_agreement

MODEL, ONNX_MODEL = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
SECONDS = 6


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--texts", required=True, help="a CSV file with texts in its first column")
    parser.add_argument("--clients", type=int, default=32)


def peer() -> None:
    import socket

    import numpy as np
    import onnxruntime
    import uvicorn
    from fastapi import FastAPI
    from fastapi.responses import JSONResponse
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1  # FastAPI's threads already use every core
    session = onnxruntime.InferenceSession(hf_hub_download(ONNX_MODEL, "onnx/model.onnx"), settings)
    tokenizer, app = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")), FastAPI()
    tokenizer.no_padding()

    @app.post("/predict")
    def predict(body: dict[str, list[str]]) -> JSONResponse:
        ids = np.array([tokenizer.encode(body["inputs"][0]).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vector = session.run(None, inputs)[0][0].mean(0)
        return JSONResponse({"outputs": [{"embedding": (vector / np.linalg.norm(vector)).tolist()}]})

    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


async def load(port: int, texts: list[str], clients: int, seconds: float) -> dict[str, Any]:
    turns, statuses, times, answers = itertools.cycle(texts), Counter[int](), [], {}
    start = time.perf_counter()

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (asked := time.perf_counter()) < start + seconds:
            body = json.dumps({"inputs": [text := next(turns)]}).encode()
            head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            writer.write(head + b"Content-Length: %d\r\n\r\n" % len(body) + body)
            head = await reader.readuntil(b"\r\n\r\n")
            answer = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            statuses[status := int(head.split()[1])] += 1
            if status == 200:
                answers[text] = answer
                times.append(time.perf_counter() - asked)
            else:
                await asyncio.sleep(1)  # as Retry-After says
        writer.close()

    await asyncio.gather(*(client() for _ in range(clients)))
    sample = [json.loads(answers[text])["outputs"][0]["embedding"] for text in texts[:8]]
    rate = len(times) / (time.perf_counter() - start)
    return {"rate": rate, "median": statistics.median(times), "shed": statuses[429], "sample": sample}


def run(options: argparse.Namespace) -> None:
    with Path(options.texts).open(newline="", encoding="utf-8") as file:
        texts = [row[0] for row in itertools.islice(csv.reader(file), 1, None)]
    sides = {
        "Wherry": (
            ["-m", "wherry", "serve", MODEL, "--port", "0", "--precision", "fp32", "--device", "cpu"],
            [1, 10, 10],
        ),
        "ONNX Runtime": (["-c", f"from {__name__} import peer; peer()"], [1]),
    }
    rows, samples = [], []
    for name, (command, loads) in sides.items():
        with subprocess.Popen([sys.executable, *command], stderr=subprocess.PIPE, text=True) as server:
            try:
                port = next(
                    int(found[1]) for line in server.stderr if (found := re.search(r"127\.0\.0\.1:(\d+)", line))
                )
                asyncio.run(load(port, texts, options.clients, 2))
                for clients in (options.clients * factor for factor in loads):
                    result = asyncio.run(load(port, texts, clients, SECONDS))
                    peak = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]) // 1024
                    rows.append(
                        [name, clients, f"{result['rate']:.0f}", f"{1e3 * result['median']:.0f}", result["shed"], peak]
                    )
                samples.append(result["sample"])
            finally:
                server.terminate()
    require_agreement("the embeddings", *samples, 1e-3)
    print(f"{machine()}\n")
    print_table(["server", "clients", "answers a second", "median ms", "shed with 429", "peak MB so far"], rows)
