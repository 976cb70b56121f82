"""Each strategy against the same model in one process."""

import copy
import shutil
import tempfile

import wherry as wy
import wherry_distributed as dist
from wherry import nn
from wherry.utils.checkpoint import checkpoint

from .checks import Checks, close, raises

check = Checks()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(6), nn.Linear(6, 11), nn.Linear(11, 6)
        self.gain = nn.Parameter(wy.tensor(0.7))

    def forward(self, x):
        return x + self.down(self.up(self.norm(x)).tanh()) * self.gain


class Model(nn.Module):
    """It has a tied weight, an unused one, a frozen one, a single number, and sizes that no count of ranks divides."""

    plan = dist.Plan(
        splits={"layers.*.up": dist.SplitOutputs(), "layers.*.down": dist.SplitInputs()},
        layers="layers",
        before=["words.*"],
    )

    def __init__(self, recomputes=False):
        super().__init__()
        self.words, self.layers = nn.Embedding(13, 6), nn.ModuleList(Block() for _ in range(4))
        self.head, self.unused, self.recomputes = nn.Linear(6, 13), nn.Linear(2, 2), recomputes
        self.head.weight = self.words.weight
        self.layers[1].norm.requires_grad_(False)

    def forward(self, ids):
        x = self.words(ids)
        for layer in self.layers:
            x = checkpoint(layer, x) if self.recomputes else layer(x)
        return self.head(x)


def fresh(device, seed=0, **options):
    wy.manual_seed(seed)
    return Model(**options).to(device)


def optimizer_of(model):
    return wy.optim.AdamW(model.parameters(), 0.01, eps=1e-4, weight_decay=0.1)


def train(model, optimizer, device, steps=range(3), group=None, pipeline=None):
    """Each step has two micro-batches on each rank, and is clipped."""
    rank, size, losses = *((group.rank, group.size) if group else (0, 1)), []

    def loss(ids):
        return nn.functional.cross_entropy(model(ids[:, 0]), ids[:, 1]) / 2

    for step in steps:
        ids = wy.randint(13, (48, 2), generator=wy.Generator().manual_seed(step)).to(device)
        first, second = ids.chunk(size)[rank].chunk(2)
        if pipeline:
            total = pipeline.backward(loss, [first, second])
        else:
            with dist.no_sync(model):
                (early := loss(first)).backward()
            (late := loss(second)).backward()
            total = (early + late).detach()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        optimizer.zero_grad()
        losses.append([dist.all_reduce(total, "mean", group).item() if group else total.item(), norm.item()])
    return losses


def follows_one_process(device, model, group, pipeline=None):
    alone = fresh(device)
    close(
        train(model, optimizer_of(model), device, group=group, pipeline=pipeline),
        train(alone, optimizer_of(alone), device),
    )
    whole = dist.full_state_dict(model)
    assert whole.keys() == alone.state_dict().keys()
    for name, tensor in alone.state_dict().items():
        close(whole[name], tensor)


def meshes():
    size = dist.world_size()
    shapes = dict.fromkeys([(size, 1), (1, size), (2, 1), (1, 2), (2, 2)])
    return [dist.Mesh(tensor=t, pipeline=p) for t, p in shapes if size % (t * p) == 0 and p <= 4]


@check
def data_parallel(device):
    follows_one_process(device, dist.DataParallel(fresh(device, dist.rank())), dist.world())


@check
def sharded(device):
    for stage, recomputes in [(1, False), (2, False), (3, False), (3, True)]:
        model = dist.shard(fresh(device, dist.rank(), recomputes=recomputes), stage=stage)
        follows_one_process(device, model, dist.world())


@check
def on_a_mesh(device):
    for mesh in meshes():
        for shard in (0, 3) if mesh.data.size > 1 else (0,):
            model = fresh(device, dist.rank())
            follows_one_process(device, model, mesh.data, dist.parallelize(model, mesh, Model.plan, shard=shard))


@check
def large_weights(device):
    for wrap in (dist.DataParallel, dist.shard):
        alone = nn.Sequential(nn.Linear(400, 701), nn.Tanh(), nn.Linear(701, 400)).to(device)
        model, x = wrap(copy.deepcopy(alone)), wy.randn(dist.world_size(), 2, 400).to(device)
        for each, batch in ((alone, x), (model, x[dist.rank()])):
            each(batch).square().mean().backward()
            wy.optim.SGD(each.parameters(), 1.0).step()
        close(model(x), alone(x))


@check
def a_checkpoint_loads_under_any_layout(device):
    folder, alone = dist.broadcast_object(tempfile.mkdtemp() if dist.rank() == 0 else None), fresh(device)
    expected = train(alone, optimizer_of(alone), device, range(8))
    for step, mesh in enumerate([None, dist.Mesh(), *meshes(), None]):
        model = fresh(device, step)
        pipeline = mesh and dist.parallelize(model, mesh, Model.plan, shard=3 * (step % 2))
        optimizer = optimizer_of(model)
        assert dist.is_saved(folder) == (step > 0)
        assert not step or dist.load(folder, model, optimizer) == {"step": step}
        close(train(model, optimizer, device, [step], mesh and mesh.data, pipeline), [expected[step]])
        dist.save(folder, model, optimizer, step=step + 1)
    raises(ValueError, lambda: dist.load(folder, nn.Linear(2, 2)), "lacks the weights weight")
    dist.barrier()
    shutil.rmtree(folder, ignore_errors=True)


@check
def batch_norm_takes_all_ranks_rows(device):
    alone = nn.Sequential(nn.Conv2d(2, 5, 2), nn.BatchNorm2d(5), nn.Tanh()).to(device, memory_format=wy.channels_last)
    sizes = [rank + 1 for rank in range(dist.world_size())]
    x = (wy.randn(sum(sizes), 2, 3, 3) + 3).to(device)
    models = [dist.DataParallel(copy.deepcopy(alone)), dist.shard(copy.deepcopy(alone))]
    for model, batch, weight in [(alone, x, 1), *((m, x.split(sizes)[dist.rank()], len(sizes)) for m in models)]:
        (model(batch).sin().sum() * weight).backward()
        wy.optim.SGD(model.parameters(), 0.01).step()
    for model in models:
        for name, tensor in dist.full_state_dict(model).items():
            close(tensor, alone.state_dict()[name])


@check
def ranks_with_other_branches_or_no_batches(device):
    size, rank = dist.world_size(), dist.rank()
    branches = nn.ModuleList(nn.Linear(1, 1, bias=False) for _ in range(size + 1)).to(device)
    model, steps = dist.DataParallel(branches), 0
    for batch in dist.together([wy.ones(1, 1, device=device)] * rank):
        model.zero_grad()
        model.synchronize() if batch is None else branches[rank](batch).sum().backward()
        steps += 1
        expected = [1 / size if steps <= other < size else None for other in range(size + 1)]
        assert [None if p.grad is None else round(p.grad.item(), 6) for p in model.parameters()] == [
            share and round(share, 6) for share in expected
        ]
    assert steps == size - 1


@check
def accumulation_has_no_traffic(device):
    model = dist.DataParallel(nn.Linear(1, 1, bias=False).to(device))
    with model.no_sync():
        for _ in range(dist.rank()):  # any collective would find the ranks out of step
            model(wy.ones(1, device=device)).backward()
    model(wy.ones(1, device=device)).backward()
    close(model.module.weight.grad, [[(dist.world_size() + 1) / 2]])


@check
def sharding_divides_memory(device):
    allocated = wy.cuda.memory_allocated if device == "cuda" else wy.cpu.memory_allocated
    used = []
    for wrap in (lambda model: model, dist.shard):
        before = allocated()
        model = wrap(nn.Sequential(*(nn.Linear(240, 240) for _ in range(6))).to(device))
        optimizer = optimizer_of(model)
        model(wy.ones(1, 240, device=device)).sum().backward()
        optimizer.step()
        used.append((allocated() - before, model, optimizer))
    assert used[1][0] <= 1.02 * used[0][0] / dist.world_size()


@check
def different_models_are_named(device):
    if dist.world_size() > 1:
        model = nn.Linear(2, 3 + (dist.rank() == 1)).to(device)
        raises(dist.MismatchError, lambda: dist.DataParallel(model), "rank 1 reached a model with weight of (4, 2)")


if __name__ == "__main__":
    check.main()
