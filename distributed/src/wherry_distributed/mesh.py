"""The ranks as a grid, with an axis for each kind of parallelism."""

from __future__ import annotations

from wherry.errors import UserError

from .group import Group, world


class Mesh:
    """`data`, `tensor` and `pipeline` are this rank's groups along the axes. Data takes the ranks that are left.

    Neighbouring ranks, which share a host, differ first along `tensor`, since that axis talks the most.
    """

    def __init__(self, *, tensor: int = 1, pipeline: int = 1, group: Group | None = None) -> None:
        self.group = group = group or world()
        if min(tensor, pipeline) < 1 or group.size % (tensor * pipeline):
            raise UserError(
                f"tensor parallelism of {tensor} and pipeline parallelism of {pipeline} need a multiple of "
                f"{tensor * pipeline} ranks, got {group.size}"
            )
        data = group.size // (tensor * pipeline)
        stage, replica, part = group.rank // (data * tensor), group.rank // tensor % data, group.rank % tensor
        self.data = self._axis(data, (stage, part))
        self.tensor = self._axis(tensor, (stage, replica))
        self.pipeline = self._axis(pipeline, (replica, part))

    def _axis(self, size: int, others: tuple[int, int]) -> Group:
        if size == self.group.size:
            return self.group
        return self.group.split(others) if size > 1 else Group(None, [self.group.ranks[self.group.rank]])

    def __repr__(self) -> str:
        return f"Mesh(data={self.data.size}, tensor={self.tensor.size}, pipeline={self.pipeline.size})"
