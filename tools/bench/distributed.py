"""Several ranks: all-reduce beside gloo, a training step beside DDP, a sharded model's memory, and a rank's death."""

import argparse
import atexit
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import finetune
from .harness import TUNED_MALLOC, isolated, machine, print_table, require_agreement

SIZES = {"1 KB": 1 << 10, "64 KB": 1 << 16, "1 MB": 1 << 20, "16 MB": 1 << 24}
WARM_UP = finetune.WARM_UP
ONE_THREAD = {"WHERRY_THREADS": "1", "OMP_NUM_THREADS": "1"}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("what", choices=["all-reduce", "step", "memory", "kill"])
    parser.add_argument("--train", help="for step, Banking77's train.csv; for memory, any text file")
    parser.add_argument("--steps", type=int, default=10)


def _launch(ranks: int, function: Callable[..., Any], arguments: dict[str, Any], *options: str) -> list[str]:
    call = ["-m", __name__, function.__module__, function.__name__, json.dumps(arguments)]
    return [sys.executable, "-m", "wherry", "launch", "-n", str(ranks), "--devices", "cpu", *options, *call]


def on_ranks(ranks: int, function: Callable[..., Any], more: dict[str, str] | None = None, **arguments: Any) -> Any:
    """Calls a function of this package on ranks of one thread each, and returns the first one's result."""
    command, environment = _launch(ranks, function, arguments), os.environ | ONE_THREAD | (more or {})
    printed = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads([line for line in printed.splitlines() if not line.startswith("[rank")][-1])


def _join_gloo(folder: str) -> Any:
    import torch.distributed as peer

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    rank, size = int(os.environ["PMI_RANK"]), int(os.environ["PMI_SIZE"])
    peer.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=size)
    atexit.register(peer.destroy_process_group)  # or its threads can abort the exit
    return peer


def all_reduce(folder: str | None = None) -> dict[str, float]:
    """Seconds a call, in the median round. With a folder to meet in, it is gloo's."""
    if folder:
        import torch as library

        dist = _join_gloo(folder)
    else:
        import wherry as library
        import wherry_distributed as dist
    seconds = {}
    for name, size in SIZES.items():
        x = library.arange(size // 4).float() % 7
        dist.all_reduce(x)
        require_agreement("the sum", x.numpy(), (library.arange(size // 4) % 7 * 2).numpy(), 0)
        x.zero_()
        rounds, calls = [], max(min((1 << 26) // size, 200), 8)
        for _ in range(9):
            dist.barrier()
            start = time.perf_counter()
            for _ in range(calls):
                dist.all_reduce(x)
            rounds.append((time.perf_counter() - start) / calls)
        seconds[name] = statistics.median(rounds)
    return seconds


def start(job: dict[str, Any]) -> Any:
    from wherry_suites.job import Job
    from wherry_suites.tasks import task_named
    from wherry_suites.training.parallel import ParallelTrainer

    options = Job(**job, device="cpu", output="")
    task, examples, _ = task_named(options.task).begin(options)
    trainer = ParallelTrainer(task, examples, options, task.hardware)
    trainer.rate_at = lambda step: finetune.RATE
    return trainer


def ours(job: dict[str, Any]) -> dict[str, Any]:
    trainer = start(job)
    return finetune._measure(trainer.advance, [None] * trainer.total_steps)


def ddp(job: dict[str, Any], folder: str) -> dict[str, Any]:
    """Each rank pads its own half of the batch. The first losses are taken with dropout off."""
    import numpy as np
    import torch

    peer = _join_gloo(folder)
    model, _ = finetune.peer_model(job, folder)
    wrapped = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer, batches = torch.optim.AdamW(model.parameters(), finetune.RATE, fused=True), []
    for number in range(job["max_steps"]):
        whole = finetune.peer_tensors(np.load(f"{folder}/plain-{number}.npz"))
        own = {name: x[peer.get_rank() :: peer.get_world_size()] for name, x in whole.items()}
        width = int(own["attention_mask"].sum(1).max())
        batches.append((number >= WARM_UP, {name: x[:, :width] if x.ndim > 1 else x for name, x in own.items()}))

    def step(batch: Any) -> float:
        wrapped.train(batch[0])
        loss = wrapped(**batch[1]).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        peer.all_reduce(total := loss.detach().clone())
        return total.item() / peer.get_world_size()

    return finetune._measure(step, batches)


def memory(job: dict[str, Any]) -> list[int]:
    """The most that a rank's tensors take: once loaded, at the update, and at any time of the second step."""
    import wherry as wy
    import wherry_distributed as dist

    trainer = start(job) if dist.world_size() > 1 else finetune.start(job)
    held, update, seen = [wy.cpu.memory_allocated()], trainer.optimizer.step, [0]
    with open("/proc/self/status") as status:  # noqa: PTH123
        private = next(int(line.split()[1]) << 10 for line in status if line.startswith("RssAnon"))

    def note(*_: Any) -> None:
        seen.append(wy.cpu.memory_allocated())

    def step(**options: Any) -> None:
        update(**options)
        held[1:] = [wy.cpu.memory_allocated()]

    trainer.optimizer.step = step
    for module in trainer.model.modules():  # those that forward reads, which under sharding are the whole ones
        for name, parameter in module._parameters.items():
            if parameter is not None:
                vars(module)[name]._final_hooks[-1] = note
    trainer.advance()
    trainer.advance()
    return dist.all_reduce(wy.tensor([private, *held, max(*seen, *held)]), "max").tolist()


def train_for_ever() -> None:
    """Once it is under way, the first rank prints the process ids of all."""
    import itertools

    import wherry as wy
    import wherry_distributed as dist

    model = dist.DataParallel(wy.nn.Sequential(*(wy.nn.Linear(1024, 1024) for _ in range(8))))
    optimizer, ids = wy.optim.AdamW(model.parameters()), dist.all_gather_object(os.getpid())
    for step in itertools.count():
        optimizer.zero_grad()
        model(wy.randn(64, 1024)).square().mean().backward()
        optimizer.step()
        if step == 2 and dist.rank() == 0:
            print(json.dumps(ids), flush=True)


def _seconds_to_end(ranks: int, victim: int) -> float:
    """From SIGKILL to the launcher's exit, by when every rank must be gone."""
    with tempfile.TemporaryDirectory() as logs:
        command, pipe = _launch(ranks, train_for_ever, {}, "--log-dir", logs), subprocess.PIPE
        with subprocess.Popen(command, env=os.environ | ONE_THREAD, stdout=pipe, stderr=pipe, text=True) as job:
            ids = json.loads(job.stdout.readline())
            start = time.perf_counter()
            os.kill(ids[victim], signal.SIGKILL)
            told = job.communicate()[1]
            seconds = time.perf_counter() - start
    if f"rank {victim} was killed by SIGKILL" not in told or any(Path(f"/proc/{id}").exists() for id in ids):
        raise SystemExit(f"the job did not name rank {victim}, or left a rank running\n{told}")
    return seconds


def _run_kill() -> None:
    times = {ranks: [_seconds_to_end(ranks, run % ranks) for run in range(4)] for ranks in (2, 4)}
    print_table(
        ["ranks", "s from a rank's death to the job's end, median of 4", "longest"],
        [[ranks, f"{statistics.median(own):.2f}", f"{max(own):.2f}"] for ranks, own in times.items()],
    )


def _run_all_reduce() -> None:
    with tempfile.TemporaryDirectory() as folder:
        own, gloo = on_ranks(2, all_reduce), on_ranks(2, all_reduce, TUNED_MALLOC, folder=folder)
    print_table(
        ["float32 on two ranks", "Wherry, µs", "gloo, µs", "Wherry is"],
        [[name, f"{own[name] * 1e6:.1f}", f"{gloo[name] * 1e6:.0f}", f"{gloo[name] / own[name]:.1f}x"] for name in own],
    )


def _run_step(train: str, steps: int) -> None:
    job = finetune.JOBS["distilbert"] | {"train": train, "precision": "fp32", "max_steps": WARM_UP + steps}
    with tempfile.TemporaryDirectory() as folder:
        isolated(finetune.prepare, job=job, folder=folder)
        checked = on_ranks(2, ours, job=job | {"max_steps": WARM_UP, "dropout": 0})
        peer = on_ranks(2, ddp, TUNED_MALLOC, job=job, folder=folder)
        require_agreement("the losses with dropout off", checked["losses"], peer["losses"], 1e-4)
    own, alone = on_ranks(2, ours, job=job), isolated(finetune.ours, {"WHERRY_THREADS": "2"}, job=job)
    require_agreement("the losses of two ranks and of one", own["losses"], alone["losses"], 1e-5)
    sides = {"Wherry, two ranks": own, "Wherry, one rank with two threads": alone, "PyTorch DDP, two ranks": peer}
    print_table(
        ["side", "s a step", "speed of Wherry's two ranks"],
        [[name, f"{x['seconds']:.3f}", f"{x['seconds'] / own['seconds']:.2f}x"] for name, x in sides.items()],
    )


def _run_memory(train: str) -> None:
    job = {"task": finetune.LANGUAGE, "model": finetune.JOBS["lora"]["model"], "train": train, "precision": "fp32"}
    job |= {"batch_size": 4, "max_length": 4, "max_steps": 2}  # so that activations hardly count
    alone, sharded = on_ranks(1, memory, job=job), on_ranks(4, memory, job=job | {"shard": True})
    names = ["private memory of the process, once loaded", "parameters", "with gradients and optimizer state"]
    print_table(
        ["MB", "one process", "the fullest of 4 ranks", "share"],
        [
            [name, f"{one / 2**20:.0f}", f"{part / 2**20:.0f}", f"{part / one:.1%}"]
            for name, one, part in zip([*names, "the most during backward"], alone, sharded, strict=True)
        ],
    )


def run(options: argparse.Namespace) -> None:
    if options.what in ("step", "memory") and not options.train:
        raise SystemExit(f"{options.what} needs --train")
    print(machine(), "\n")
    if options.what == "all-reduce":
        _run_all_reduce()
    elif options.what == "kill":
        _run_kill()
    elif options.what == "step":
        _run_step(options.train, options.steps)
    else:
        _run_memory(options.train)


if __name__ == "__main__":
    import importlib

    print(json.dumps(getattr(importlib.import_module(sys.argv[1]), sys.argv[2])(**json.loads(sys.argv[3]))))
