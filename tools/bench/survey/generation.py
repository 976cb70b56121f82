"""SmolLM2's reading of a prompt and writing of tokens, beside llama.cpp with weights of as many bits.

It needs `llama-bench` and `llama-quantize` on PATH, built for this processor: conda-forge's use no AVX. That
benchmark feeds random tokens, so texts are not compared.
"""

import argparse
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..harness import best_time, isolated, run_process
from .cases import MODELS, Result, measured, workshop

FORMS = {16: "BF16", 8: "Q8_0", 4: "Q4_1"}
CASES = {"64 tokens": (1, 64), "a prompt of 512": (512, 1), "32 tokens after 1,500": (1500, 32)}


def write_gguf(path: str) -> None:
    import gguf

    from wherry_suites.zoo import Pretrained

    pretrained, writer = Pretrained(MODELS["SmolLM2"]), gguf.GGUFWriter(path, "llama")
    config = pretrained.config
    writer.add_tokenizer_model("no_vocab")
    for key, theirs in {
        "vocab_size": "vocab_size", "max_position_embeddings": "context_length", "hidden_size": "embedding_length",
        "num_hidden_layers": "block_count", "intermediate_size": "feed_forward_length", "rope_theta": "rope_freq_base",
        "num_attention_heads": "head_count", "num_key_value_heads": "head_count_kv",
        "rms_norm_eps": "layer_norm_rms_eps",
    }.items():  # fmt: skip
        getattr(writer, f"add_{theirs}")(config[key])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in pretrained.weights().items():
        writer.add_tensor(names.get_name(name, (".weight",)), weight.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def ours(model: str, cases: list[Any]) -> list[dict[str, float]]:
    import wherry_suites
    from wherry_suites.generation import Sampling

    task = wherry_suites.load(model, precision="fp32", device="cpu").task
    task.ends.clear()

    def measure(prompt: int, new: int) -> dict[str, float]:
        ids = [list(range(1000, 1000 + prompt))]
        if prompt == 1 or new == 1:
            return measured(lambda: task.generator.complete(ids, Sampling(new)))
        events = task.generator.events(ids, Sampling(6 * new))  # the timer's calls each go on from the last
        next(events)
        return measured(lambda: [next(events) for _ in range(new)], 0)

    return [measure(*case) for case in cases]


def quantize(bits: int, output: str) -> None:
    import wherry_components

    wherry_components.quantize(MODELS["SmolLM2"], bits=bits, output=output, quiet=True)


def memory_rate() -> float:
    import wherry as wy

    values = wy.ones(1 << 26)
    return values.nbytes / best_time(values.sum, 0.5)


def _llama(path: Path, threads: int, prompt: int, new: int) -> dict[str, float]:
    sizes = ["-p", prompt, "-n", 0] if new == 1 else ["-p", 0, "-n", new, "-d", prompt - 1]
    output, process = run_process(["llama-bench", "-m", path, "-t", threads, "-r", 3, "-o", "json", *sizes])
    return process | {"seconds": min(json.loads(output)[0]["samples_ns"]) / 1e9}


def results(options: argparse.Namespace) -> Iterator[Result]:
    import wherry as wy

    with workshop(options) as folder:
        rate, whole = isolated(memory_rate), folder / "SmolLM2.gguf"
        if not whole.exists():
            isolated(write_gguf, path=str(whole))
        for bits, form in FORMS.items():
            cases = {name: case for x, case in CASES.items() if options.only.search(name := f"{bits} bits, {x}")}
            theirs, model = folder / f"{form}.gguf", MODELS["SmolLM2"] if bits == 16 else str(folder / form)
            if cases and not theirs.exists():
                if bits < 16:
                    isolated(quantize, bits=bits, output=model)
                subprocess.run(["llama-quantize", whole, theirs, form], check=True, capture_output=True)
            found = isolated(ours, model=model, cases=list(cases.values())) if cases else []
            for (name, (prompt, new)), own in zip(cases.items(), found, strict=True):
                sides = {"Wherry": own, f"llama.cpp {form}": _llama(theirs, wy.get_num_threads(), prompt, new)}
                yield Result(name, sides, new * theirs.stat().st_size / rate if new > 1 else 0)
