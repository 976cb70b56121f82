"""A cost model of a step on many ranks: checked against runs on two, and then used to estimate many GPUs."""

import argparse
import time
from dataclasses import dataclass
from typing import Any

from . import distributed, finetune
from .harness import print_table


@dataclass(frozen=True)
class Link:
    latency: float  # seconds for each hop of a collective
    rate: float  # bytes a second that a rank sends

    def one_way(self, size: float, ranks: int) -> float:
        """An all-gather or a reduce-scatter, on a ring. An all-reduce is one of each."""
        return (ranks - 1) * (self.latency + size / ranks / self.rate)


@dataclass(frozen=True)
class Machine:
    flops: float  # that a rank sustains over forward and backward
    update: float  # seconds of clipping and AdamW, for each parameter
    near: Link  # within a host
    far: Link
    ranks_a_host: int
    activation_bytes: int
    overlaps: bool  # whether traffic in the background leaves the arithmetic its speed


@dataclass(frozen=True)
class Model:
    layers: int
    width: int
    in_layers: float  # parameters
    outside: float
    flops: float  # for each token, forward and backward


@dataclass(frozen=True)
class Layout:
    data: int = 1
    tensor: int = 1
    pipeline: int = 1
    shard: int = 0  # the stage: 0, 1 or 3
    micro_batches: int = 1

    def __str__(self) -> str:
        sizes = {"sharded" if self.shard == 3 else "data": self.data, "tensor": self.tensor, "pipeline": self.pipeline}
        return " x ".join(f"{size} {name}" for name, size in sizes.items() if size > 1)

    def parameters(self, model: Model) -> float:
        """Those of the first stage that a rank computes with."""
        return model.in_layers / self.tensor / self.pipeline + model.outside


def step_seconds(machine: Machine, model: Model, layout: Layout, tokens: float) -> float:
    data, tensor, stages, count = layout.data, layout.tensor, layout.pipeline, layout.micro_batches
    span = {"tensor": tensor, "data": tensor * data, "pipeline": tensor * data * stages}
    link = {axis: machine.near if ranks <= machine.ranks_a_host else machine.far for axis, ranks in span.items()}
    layers, weights = model.layers / stages, 4 * layout.parameters(model)
    states = tokens / data / count * model.width * machine.activation_bytes  # of a micro-batch

    compute = tokens / data / count * model.flops / tensor / stages / machine.flops
    micro_batch = compute + 8 * layers * link["tensor"].one_way(states, tensor)
    if stages > 1:
        micro_batch += 2 * (link["pipeline"].latency + states / link["pipeline"].rate)
    once = layers * link["data"].one_way(weights / layers, data)
    if layout.shard == 3:  # two gathers and a reduce-scatter for each micro-batch
        micro_batch, after = micro_batch + max(3 * once - compute * machine.overlaps, 0), 0.0
    else:  # the traffic of an all-reduce, beside the last backward pass
        after = max(2 * once - compute * 2 / 3 * machine.overlaps, 0)
    return (count + stages - 1) * micro_batch + after + weights / 4 / (data if layout.shard else 1) * machine.update


# Assumed, not measured: 40% of an H100's bf16 peak, 36 bytes a parameter at 2.5 TB/s, and for each GPU two thirds of
# NVLink's 450 GB/s and four fifths of a 400 Gb/s network.
H100 = Machine(400e12, 36 / 2.5e12, Link(3e-6, 300e9), Link(10e-6, 40e9), 8, 2, True)
LLAMA_8B = Model(32, 4096, 6.98e9, 1.05e9, 6 * 7.5e9 + 6 * 32 * 4096 * 4096)  # attention over rows of 4,096
TOKENS_A_GPU = 16384


def estimate() -> None:
    rows = []
    for gpus in (8, 64, 256, 1024):
        ideal, cells = TOKENS_A_GPU * LLAMA_8B.flops / H100.flops, []
        for layout in (
            Layout(gpus, shard=3),
            Layout(gpus // 4, 4, micro_batches=4),
            Layout(gpus // 8, 2, 4, micro_batches=32),
        ):
            seconds = step_seconds(H100, LLAMA_8B, layout, gpus * TOKENS_A_GPU)
            cells.append(f"{gpus * TOKENS_A_GPU / seconds / 1e3:,.0f} ({ideal / seconds:.0%})")
        rows.append([gpus, *cells])
    print("An estimate: thousands of tokens a second, and the share of the time that is arithmetic\n")
    print_table(["H100s", "sharded", "data x 4 tensor", "data x 2 tensor x 4 pipeline"], rows)


def calibrate(job: dict[str, Any]) -> dict[str, float]:
    """Both ranks train alone, at the same time, so that they share the memory bus as they will later."""
    import wherry_distributed as dist
    from wherry_suites.hardware import Hardware
    from wherry_suites.job import Job
    from wherry_suites.tasks import task_named
    from wherry_suites.training.trainer import Trainer

    options, updates = Job(**job, output=""), []
    task, examples, _ = task_named(options.task).begin(options, hardware=Hardware("fp32"))
    trainer = Trainer(task, examples, options, task.hardware)
    update = trainer._update

    def timed(batch: Any) -> Any:
        start = time.perf_counter()
        loss = update(batch)
        updates.append(time.perf_counter() - start)
        return loss

    trainer._update = timed
    dist.barrier()
    seconds = finetune._measure(trainer.advance, [None] * trainer.total_steps)["seconds"]
    timed_steps = range(finetune.WARM_UP, trainer.total_steps)
    return {
        "seconds": seconds,
        "update": sum(updates[finetune.WARM_UP :]) / len(timed_steps),
        "tokens": sum(int(examples.costs[trainer.rows_at(step)].sum()) for step in timed_steps) / len(timed_steps),
        "in_layers": sum(p.numel() for p in task.model.backbone.layers.parameters()),
        "parameters": sum(p.numel() for p in task.model.parameters()),
        "layers": task.config.layers,
        "width": task.config.width,
    }


def check(train: str, steps: int) -> None:
    job = finetune.JOBS["distilbert"] | {"train": train, "precision": "fp32", "max_steps": finetune.WARM_UP + steps}
    alone, reductions = distributed.on_ranks(2, calibrate, job=job), distributed.on_ranks(2, distributed.all_reduce)
    link = Link(reductions["1 KB"] / 2, distributed.SIZES["16 MB"] / reductions["16 MB"])
    flops = 6 * alone["in_layers"]
    model = Model(alone["layers"], alone["width"], alone["in_layers"], alone["parameters"] - alone["in_layers"], flops)
    rate = alone["tokens"] * flops / (alone["seconds"] - alone["update"])
    machine, rows = Machine(rate, alone["update"] / alone["parameters"], link, link, 2, 4, False), []
    for layout in (Layout(2, shard=1), Layout(2, shard=3), Layout(tensor=2), Layout(pipeline=2, micro_batches=4)):
        options = {"shard": layout.shard == 3, "tensor_parallel": layout.tensor, "pipeline_parallel": layout.pipeline}
        options["micro_batch_size"] = job["batch_size"] // layout.data // layout.micro_batches
        measured = distributed.on_ranks(2, distributed.ours, job=job | options)["seconds"]
        predicted = step_seconds(machine, model, layout, alone["tokens"])
        rows.append([layout, f"{predicted:.2f}", f"{measured:.2f}", f"{predicted / measured - 1:+.0%}"])
    print_table(["layout", "predicted, s a step", "measured", "error"], rows)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--train", help="Banking77's train.csv, to check the model against runs on this machine")
    parser.add_argument("--steps", type=int, default=8)


def run(options: argparse.Namespace) -> None:
    if options.train:
        check(options.train, options.steps)
    estimate()
