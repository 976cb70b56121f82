"""The five reference jobs on a GPU: their loss curves beside the CPU's, and their speed beside PyTorch's.

Each run has a process of its own. A side's runs get ready at once, and each is timed with the others paused. Both
sides have their batches made in advance: PyTorch's lie on the GPU, while ours are copied there inside the timed loop.
Each side goes through its batches before it is timed, so that it has met every shape.
"""

import multiprocessing
import os
import pickle
import signal
import statistics
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..bench import finetune
from ..bench.harness import machine, print_table
from . import stand_ins

STEPS, ROUNDS, CURVE_STEPS, PROFILED_STEPS = 20, 3, 6, 4
SCALES = (1, 8)  # of the reference batch size
TOLERANCES = {"fp32": 2e-3, "bf16": 2e-2, "PyTorch bf16": 2e-2}

_side: dict[str, Any] = {}  # in a side's process


class Process:
    def __init__(self, **environment: str) -> None:
        context = multiprocessing.get_context("spawn")
        self.pool = ProcessPoolExecutor(1, context, _set_environment, (environment,))
        self.launched, self.id = time.time(), self.pool.submit(os.getpid)

    def __call__(self, function: Any, *arguments: Any) -> Any:
        return self.pool.submit(function, *arguments).result()

    def once(self, function: Any, *arguments: Any) -> Any:
        with self.pool:
            return self(function, *arguments)


def _set_environment(environment: dict[str, str]) -> None:
    os.environ.update(environment)


@contextmanager
def _paused(processes: Iterable[Process]) -> Iterator[None]:
    ids = [process.id.result() for process in processes]
    try:
        for own in ids:
            os.kill(own, signal.SIGSTOP)
        yield
    finally:
        for own in ids:
            os.kill(own, signal.SIGCONT)


def _all(function: Any, items: Any) -> dict[Any, Any]:
    with ThreadPoolExecutor(len(items)) as pool:
        return dict(zip(items, pool.map(function, items), strict=True))


def _curve(job: dict[str, Any]) -> list[float]:
    trainer = finetune.start(job | {"max_steps": 1000, "dropout": 0})
    return [trainer.advance() for _ in range(CURVE_STEPS)]


def _peer_curve(job: dict[str, Any], folder: Path) -> list[float]:
    job = job | {"max_steps": 1000, "dropout": 0}
    _write_peer_inputs(job, folder)
    _load_peer(job, folder, None)
    return [_side["step"](batch).item() for batch in _side["batches"][:CURVE_STEPS]]


def curves(jobs: dict[str, Any], root: Path) -> bool:
    def losses_of(run: tuple[str, str]) -> list[float]:
        name, side = run
        process = Process(WHERRY_THREADS=str(max(1, len(os.sched_getaffinity(0)) // len(jobs))))
        if side == "PyTorch bf16":
            return process.once(_peer_curve, jobs[name], Path(tempfile.mkdtemp(dir=root)))
        own = {"device": "cpu", "precision": "fp32"} if side == "cpu" else {"precision": side}
        return process.once(_curve, jobs[name] | own)

    losses = _all(losses_of, [(name, side) for name in jobs for side in ("cpu", *TOLERANCES)])
    rows, passed = [], True
    for name in jobs:
        expected = losses[name, "cpu"]
        rows.append([name, f"{expected[0]:.4f} to {expected[-1]:.4f}"])
        for precision, tolerance in TOLERANCES.items():
            errors = [abs(own / other - 1) for own, other in zip(losses[name, precision], expected, strict=True)]
            passed &= all(error <= tolerance for error in errors)
            rows[-1].append(f"{max(errors):.1e}")
    print(f"{CURVE_STEPS} steps with dropout off; the largest relative difference from the CPU's loss\n")
    print_table(["job", "the CPU's loss", *TOLERANCES], rows)
    return passed


def _write_peer_inputs(job: dict[str, Any], folder: Path) -> None:
    trainer = finetune.start(job | {"device": "cpu"})
    trainer.objective.export(folder)
    batches = [
        finetune.peer_batch(trainer.objective, trainer.examples, trainer.rows_at(step), 0) for step in range(STEPS)
    ]
    if all(batch.get("attention_mask", np.zeros(1)).all() for batch in batches):  # a mask would cost it time
        batches = [{name: x for name, x in batch.items() if name != "attention_mask"} for batch in batches]
    (folder / "batches").write_bytes(pickle.dumps(batches))


def _load_ours(job: dict[str, Any], launched: float) -> dict[str, float]:
    import wherry as wy

    trainer = finetune.start(job)
    trainer.advance()
    first = {"first step": time.time() - launched}
    steps = [trainer.rows_at(step) for step in range(STEPS)]
    made = {rows.tobytes(): trainer.objective.batch(trainer.examples, rows, True, 0) for rows in steps}
    trainer.objective.batch = lambda examples, rows, filler, epoch: made[rows.tobytes()]
    trainer.objective.expect = lambda *_: None
    _side.update(library=wy, step=trainer.begin_next, batches=steps)
    return first


def _load_peer(job: dict[str, Any], folder: Path, mode: str | None) -> dict[str, float]:
    import torch

    batches = [finetune.peer_tensors(batch, "cuda") for batch in pickle.loads((folder / "batches").read_bytes())]
    _side.update(library=torch, batches=batches, inputs=torch.cuda.memory_reserved())
    _side["step"] = finetune.peer_step(job, str(folder), mode)
    if mode and "attention_mask" in batches[0]:  # or it would compile for one length first, and then for any
        for tensor in batches[0].values():
            if tensor.ndim == 2:
                torch._dynamo.maybe_mark_dynamic(tensor, 1)
    for batch in batches[:2] if mode else ():
        _side["step"](batch)
    return {}


def _one_round() -> float:
    start = time.perf_counter()
    for batch in _side["batches"]:
        _side["step"](batch)
    _side["library"].cuda.synchronize()
    return (time.perf_counter() - start) / STEPS


def _measure(rehearsals: int) -> dict[str, float]:
    first_round, *_ = [_one_round() for _ in range(rehearsals)]
    seconds = statistics.median(_one_round() for _ in range(ROUNDS))
    memory = _side["library"].cuda.max_memory_reserved() - _side.get("inputs", 0)
    return {"ms": 1e3 * seconds, "first ms": 1e3 * first_round, "MB": memory / 2**20}


def _profile() -> None:
    import torch

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for batch in _side["batches"][:PROFILED_STEPS]:
            _side["step"](batch)
        _side["library"].cuda.synchronize()
    times, counts = Counter[str](), Counter[str]()
    for event in profile.events():
        if event.device_type.name == "CUDA":
            name = event.name.replace("wherry::", "").removeprefix("void ").partition("(")[0][:90]
            times[name] += event.device_time / PROFILED_STEPS
            counts[name] += 1 / PROFILED_STEPS
    print(f"{sum(counts.values()):.0f} kernels and {sum(times.values()) / 1e3:.2f} ms a step")
    rows = [[name, f"{counts[name]:.0f}", f"{total:.0f}"] for name, total in times.most_common(30)]
    print_table(["kernel", "calls", "microseconds"], rows)


def bench(jobs: dict[str, Any], root: Path, modes: list[str | None], profile: bool) -> None:
    cases = {
        (name, scale): job | {"batch_size": job["batch_size"] * scale, "max_steps": 1000}
        for scale in SCALES
        for name, job in jobs.items()
    }

    def load(process: Process, case: Any, side: str | None) -> dict[str, float]:
        folder = Path(tempfile.mkdtemp(dir=root))
        if side != "ours":
            process(_write_peer_inputs, cases[case], folder)
            return process(_load_peer, cases[case], folder, side)
        process(_set_environment, {"WHERRY_CACHE": str(folder), "CUDA_CACHE_PATH": str(folder)})
        figures = process(_load_ours, cases[case], process.launched)
        process(exec, "import torch.profiler" if profile else "")  # now, while the others do too
        return figures

    results: dict[Any, dict[str, float]] = {}
    for side in ("ours", *modes):
        threads = {"WHERRY_THREADS": "2", "OMP_NUM_THREADS": "2", "TORCHINDUCTOR_COMPILE_THREADS": "4"}
        processes = {case: Process(**threads) for case in cases}
        with ThreadPoolExecutor(len(cases)) as pool:
            loads = {pool.submit(load, processes[case], case, side): case for case in cases}
            if side in ("ours", None):
                wait(loads)
            for loaded in as_completed(loads):
                case = loads[loaded]
                with (process := processes.pop(case)).pool, _paused(processes.values()):
                    try:  # compiled, PyTorch warms each shape up and then records it
                        results[case, side] = loaded.result() | process(_measure, 1 if side in ("ours", None) else 2)
                        print(*case, side or "eager", {name: round(x, 2) for name, x in results[case, side].items()})
                        if profile and side == "ours":
                            process(_profile)
                    except Exception:
                        traceback.print_exc()
    if len(results) < len(cases) * (1 + len(modes)):
        raise SystemExit("some runs failed")

    rows = []
    for case, job in cases.items():
        own = results[case, "ours"]
        rows.append([case[0], job["batch_size"], f"{own['first step']:.1f}", f"{own['ms']:.2f}", f"{own['MB']:.0f}"])
        for peer in (results[case, mode] for mode in modes):
            rows[-1] += f"{peer['ms']:.2f}", f"{peer['ms'] / own['ms']:.2f}x", f"{peer['MB']:.0f}"
    print(f"\nbf16, the median of {ROUNDS} rounds of {STEPS} steps, {machine('cuda')}\n")
    header = [title for mode in modes for title in (f"{mode or 'eager'} ms", "speed-up", "MB")]
    print_table(["job", "batch", "first step ends, s", "Wherry ms", "MB", *header], rows)


def main(words: list[str]) -> bool:
    """The words name parts and jobs."""
    with tempfile.TemporaryDirectory() as root:
        names = [word for word in words if word in finetune.JOBS]
        jobs = _all(lambda name: Process().once(stand_ins.write, name, Path(root, name)), names)
        modes = [None, "reduce-overhead"] if "compile" in words else [None] * ("bench" in words)
        if modes or "profile" in words:
            bench(jobs, Path(root), modes, "profile" in words)
        return "curves" not in words or curves(jobs, Path(root))


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
