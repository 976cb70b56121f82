"""All strategies together, on a mesh."""

from __future__ import annotations

from wherry import nn
from wherry.errors import UserError

from .batch_norm import synchronize_batch_norm
from .mesh import Mesh
from .pipeline import Pipeline
from .placement import place
from .plan import Plan
from .replicas import Replicas, copy_from_first
from .sharding import Shards, require_stage
from .tensor_parallel import split_tensors


def parallelize(
    model: nn.Module, mesh: Mesh, plan: Plan | None = None, *, shard: int = 0, from_first: bool = True
) -> Pipeline:
    """Divides the model in place, and returns what runs it. Gradients are averaged along `mesh.data`.

    `shard` is a stage of `dist.shard`, or 0 for none. Turn `from_first` off if all ranks have the same weights already:
    a rank then reads only its own part of them, so they can be mapped from a file or be yet to load.
    """
    plan = plan or Plan()
    if shard:
        require_stage(shard)
    if mesh.tensor.size > 1 and not plan.splits:
        raise UserError("tensor parallelism needs linear layers to split, and this model's plan names none")
    if mesh.pipeline.size > 1 and not isinstance(model.get_submodule(plan.layers), nn.ModuleList | nn.Sequential):
        raise UserError("pipeline parallelism needs a plan that names the model's list of layers")
    if from_first and mesh.group.size > 1:
        copy_from_first(model, mesh.group)
    pipeline = Pipeline(model, plan, mesh.pipeline)
    if mesh.tensor.size > 1:
        split_tensors(model, plan.splits, mesh.tensor, partly=mesh.pipeline.size > 1)
    pipeline.statistics = synchronize_batch_norm(model, mesh.data)
    if mesh.data.size > 1:
        Shards(model, mesh.data, shard) if shard else Replicas(model, mesh.data)
    if shard or mesh.data.size < mesh.group.size:
        for parameter in model.parameters():
            stages = 1 + any(parameter is other for other in pipeline.shared)
            place(parameter, holders=mesh.data.size * mesh.tensor.size * stages, group=mesh.group)
    return pipeline
