"""Greedy generation beside transformers: new tokens a second, with the reading of the prompt included."""

import argparse
from typing import Any

from .harness import TUNED_MALLOC, best_time, isolated, machine, peak_megabytes, print_table

PROMPTS = [f"Write a long story about {topic}." for topic in "ships rain bees glass trains salt maps owls".split()]


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto")
    parser.add_argument("--tokens", type=int, default=64, help="new ones for each prompt")


def _measure(generate: Any) -> dict[str, Any]:
    texts = {}
    seconds = [
        best_time(lambda rows=rows: texts.update({rows: generate(PROMPTS[:rows])}), 0, 1) for rows in (1, len(PROMPTS))
    ]
    return {"texts": list(texts.values()), "seconds": seconds, "megabytes": peak_megabytes()}


def ours(model: str, precision: str, tokens: int) -> dict[str, Any]:
    import wherry_suites

    predictor = wherry_suites.load(model, precision=precision, device="cpu")
    predictor.task.ends.clear()  # so that each row has all its tokens
    return _measure(lambda prompts: predictor.generate(prompts, max_new_tokens=tokens))


def peer(model: str, precision: str, tokens: int) -> dict[str, Any]:
    import torch
    import transformers as tf

    tf.logging.set_verbosity_error()
    tf.logging.disable_progress_bar()
    network = tf.AutoModelForCausalLM.from_pretrained(
        model, dtype=torch.bfloat16 if precision == "bf16" else torch.float32
    )
    tokenizer = tf.AutoTokenizer.from_pretrained(model, padding_side="left")
    tokenizer.pad_token, network.generation_config.eos_token_id = tokenizer.eos_token, None

    def generate(prompts: list[str]) -> list[str]:
        if tokenizer.chat_template:
            chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
            prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
        inputs = tokenizer(prompts, padding=True, return_tensors="pt", add_special_tokens=not tokenizer.chat_template)
        output = network.generate(**inputs, max_new_tokens=tokens, do_sample=False)
        return tokenizer.batch_decode(output[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)

    return _measure(generate)


def run(options: argparse.Namespace) -> None:
    from wherry_suites.hardware import Hardware

    precision = Hardware.choose("cpu", options.precision).precision
    settings = {"model": options.model, "precision": precision, "tokens": options.tokens}
    results = {"Wherry": isolated(ours, **settings), "transformers": isolated(peer, TUNED_MALLOC, **settings)}
    own, theirs = results.values()
    if precision == "fp32" and own["texts"] != theirs["texts"]:
        raise SystemExit(f"the texts differ, so nothing is reported\nours:   {own['texts']}\ntheirs: {theirs['texts']}")
    print(f"{options.model}: {options.tokens} new tokens a prompt, {precision}, {machine()}\n")
    print_table(
        ["prompts", "Wherry, tokens/s", "transformers, tokens/s", "Wherry's speed-up"],
        [
            [rows, f"{rows * options.tokens / a:.1f}", f"{rows * options.tokens / b:.1f}", f"{b / a:.2f}x"]
            for rows, a, b in zip((1, len(PROMPTS)), own["seconds"], theirs["seconds"], strict=True)
        ],
    )
    print(f"peak MB: Wherry {own['megabytes']:.0f}, transformers {theirs['megabytes']:.0f}")
