"""A training loop for any number of ranks: wherry launch -n 2 examples/distributed.py runs/ranks"""

import sys

import wherry as wy
import wherry_distributed as dist
from wherry import nn


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: wy.Tensor) -> wy.Tensor:
        return x + self.down(self.up(x).relu())


class Model(nn.Module):
    plan = dist.Plan(
        splits={"layers.*.up": dist.SplitOutputs(), "layers.*.down": dist.SplitInputs()},
        layers="layers",
        before=["embed.*"],
    )

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.head = nn.Linear(2, 32), nn.Linear(32, 1)
        self.layers = nn.Sequential(*(Block(32) for _ in range(4)))

    def forward(self, x: wy.Tensor) -> wy.Tensor:
        return self.head(self.layers(self.embed(x)))


def main(path: str, tensor: int = 1, stages: int = 1) -> None:
    dist.init()
    wy.manual_seed(0)
    device, mesh = "cuda" if wy.cuda.is_available() else "cpu", dist.Mesh(tensor=tensor, pipeline=stages)
    model = Model().to(device)
    pipeline = dist.parallelize(model, mesh, Model.plan, shard=3)
    optimizer = wy.optim.AdamW(model.parameters(), 3e-3)

    def loss(x: wy.Tensor) -> wy.Tensor:  # a micro-batch's share of the mean
        return (model(x) - x.prod(1, True)).square().mean() / 2

    first = dist.load(path, model, optimizer)["step"] if dist.is_saved(path) else 0
    for step in range(first, first + 20):
        batch = wy.randn(96, 2, generator=wy.Generator().manual_seed(step))
        own = batch.chunk(mesh.data.size)[mesh.data.rank].to(device)
        total = pipeline.backward(loss, own.chunk(2))
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    dist.save(path, model, optimizer, step=step + 1)
    dist.all_reduce(total, "mean", mesh.data)
    if dist.rank() == 0:
        print(f"{mesh}: loss {total.item():.4f} at step {step + 1}")


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
