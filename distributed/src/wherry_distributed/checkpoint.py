"""Checkpoints that any layout can write, and any other can read.

A checkpoint is a folder. Each rank writes the boxes that fall to it into a safetensors file of its own. The index,
which holds the state's nesting and says where each box is, is replaced last and at once: until then the folder is the
old checkpoint, or none. All ranks must see the same folder.
"""

from __future__ import annotations

import os
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import wherry as wy
from wherry import Tensor, nn
from wherry.files import PARTIAL_SUFFIX, map_safetensors, require_lasting, write_safetensors

from .collectives import all_gather_object, broadcast, broadcast_object
from .group import Group, process, world
from .placement import Placement, placement_of, with_rows
from .replicas import DataParallel

INDEX = "index.safetensors"
FORMAT_VERSION = 1

Path_ = str | os.PathLike[str]
Keys = tuple[Any, ...]  # the way to an entry of nested dicts


class Part(NamedTuple):
    """A rank's box of a tensor."""

    tensor: Tensor
    placement: Placement


class _Box(NamedTuple):
    rank: int
    start: tuple[int, ...]
    shape: tuple[int, ...]


@dataclass
class Stored:
    """A tensor in a checkpoint. Indexing it with slices reads only those."""

    shape: tuple[int, ...]
    dtype: wy.dtype
    boxes: list[tuple[tuple[int, ...], Tensor]]  # each one's start, and its memory in a mapped file

    def __getitem__(self, wanted: tuple[slice, ...]) -> Tensor:
        result = wy.empty([span.stop - span.start for span in wanted], dtype=self.dtype)
        for start, box in self.boxes:
            edges = [(max(s.start, a), min(s.stop, a + n)) for s, a, n in zip(wanted, start, box.shape, strict=True)]
            if all(low < high for low, high in edges):
                source, target = (
                    tuple(slice(low - at, high - at) for (low, high), at in zip(edges, origin, strict=True))
                    for origin in (start, [span.start for span in wanted])
                )
                result[target] = box[source]
        return result


def own_part(whole: Stored | Tensor, like: Tensor, name: str = "a tensor") -> Tensor:
    """Of a whole tensor, the box that this rank has of the parameter `like`."""
    placement = placement_of(like)
    if tuple(whole.shape) != placement.shape:
        raise ValueError(f"{name} is stored as {tuple(whole.shape)}, but the model's is {placement.shape}")
    return (whole if isinstance(whole, Stored) else with_rows(whole))[placement.box(like.shape)].reshape(like.shape)


def _leaves(state: Mapping[Any, Any], keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    for key, value in state.items():
        yield from _leaves(value, (*keys, key)) if isinstance(value, dict) and value else [((*keys, key), value)]


def _nested(leaves: Mapping[Keys, Any]) -> dict[Any, Any]:
    state: dict[Any, Any] = {}
    for (*parents, last), value in leaves.items():
        level = state
        for key in parents:
            level = level.setdefault(key, {})
        level.setdefault(last, value)
    return state


def _deal(parts: Mapping[Keys, Part], group: Group) -> dict[Keys, tuple[tuple[int, ...], wy.dtype, list[_Box]]]:
    """Every tensor that a rank has a part of, and each of its boxes once, from the holder with the least to do."""
    own = {
        keys: (where.shape, x.dtype.name, where.start, tuple(with_rows(x).shape)) for keys, (x, where) in parts.items()
    }
    holders: dict[Keys, dict[Any, list[int]]] = {}
    tensors: dict[Keys, Any] = {}
    for rank, theirs in enumerate(all_gather_object(own, group)):
        for keys, (shape, dtype, *box) in theirs.items():
            tensors[keys] = shape, getattr(wy, dtype), []
            holders.setdefault(keys, {}).setdefault(tuple(box), []).append(rank)
    load = Counter[int]()
    for keys, boxes in holders.items():
        for (start, shape), ranks in boxes.items():
            if size := wy.Size(shape).numel():
                load[rank := min(ranks, key=load.__getitem__)] += size
                tensors[keys][2].append(_Box(rank, start, shape))
    return tensors


@contextmanager
def _all_or_none(group: Group) -> Iterator[None]:
    """A full disk on one rank is an error on all."""
    failure = None
    try:
        yield
    except OSError as error:
        failure = error
    for failure in filter(None, all_gather_object(failure, group)):  # noqa: B020
        raise failure


def _checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            total = zlib.crc32(chunk, total)
    return total


def save_state(state: Mapping[Any, Any], path: Path_, group: Group | None = None) -> None:
    """Saves nested dicts. Each `Part` is joined with the other ranks'; everything else is the first rank's."""
    group, folder, leaves = group or world(), Path(path), dict(_leaves(state))
    require_lasting(folder)
    parts = {keys: value for keys, value in leaves.items() if isinstance(value, Part)}
    tensors, token = list(_deal(parts, group).items()), broadcast_object(os.urandom(4).hex(), 0, group)
    files = [f"rank-{rank}-{token}.safetensors" for rank in range(group.size)]
    own = {
        str(number): with_rows(parts[keys].tensor).contiguous().cpu().numpy()
        for number, (keys, (_, _, boxes)) in enumerate(tensors)
        if any(box.rank == group.rank for box in boxes)
    }
    with _all_or_none(group):
        folder.mkdir(parents=True, exist_ok=True)
        write_safetensors(folder / files[group.rank], own, {})
        checksum = _checksum(folder / files[group.rank])
    checksums = all_gather_object(checksum, group)
    with _all_or_none(group):
        if group.rank == 0:
            if missing := [name for name in files if not (folder / name).exists()]:
                raise OSError(f"{folder} lacks {missing[0]}, so the ranks do not share that folder")
            index = {
                "version": FORMAT_VERSION,
                "files": files,
                "checksums": checksums,
                "tensors": [
                    (keys, shape, dtype, [box[:2] for box in boxes]) for keys, (shape, dtype, boxes) in tensors
                ],
                "rest": [(keys, value) for keys, value in leaves.items() if keys not in parts],
            }
            wy.save(index, folder / INDEX)
            for stale in (*folder.glob("rank-*.safetensors"), *folder.glob(f".*{PARTIAL_SUFFIX}")):
                if stale.name not in files:
                    stale.unlink()


def load_state(path: Path_) -> dict[Any, Any]:
    """What `save_state` wrote, with a `Stored` for each tensor that was in parts. It needs no other rank.

    Of the files' checksums, a rank tests only its share.
    """
    folder = Path(path)
    index = wy.load(folder / INDEX)
    if index["version"] > FORMAT_VERSION:
        raise ValueError(f"{folder} was written by a newer version of Wherry")
    paths = [folder / Path(name).name for name in index["files"]]
    share = slice(process.world.rank, None, process.world.size) if process.world else slice(None)
    for file, checksum in zip(paths[share], index.get("checksums", [])[share], strict=False):
        if _checksum(file) != checksum:
            raise ValueError(f"{file} is damaged: its contents do not match their checksum")
    files = list(map(map_safetensors, paths))
    stored = {
        keys: Stored(shape, dtype, [(start, wy.from_numpy(files[rank][str(number)])) for rank, start in boxes])
        for number, (keys, shape, dtype, boxes) in enumerate(index["tensors"])
    }
    return _nested(stored | dict(index["rest"]))


# Models and optimizers


def _members(model: nn.Module) -> dict[str, Tensor]:
    return (model.module if isinstance(model, DataParallel) else model).state_dict(keep_vars=True)


def model_parts(model: nn.Module) -> dict[str, Part]:
    return {name: Part(tensor.detach(), placement_of(tensor)) for name, tensor in _members(model).items()}


def _named(model: nn.Module, optimizer: wy.optim.Optimizer) -> Iterator[tuple[str, Tensor]]:
    trained = {parameter for group in optimizer.param_groups for parameter in group["params"]}
    if not trained <= set(_members(model).values()):
        raise ValueError("the optimizer has a parameter that is not the model's, so its state has no name")
    return ((name, tensor) for name, tensor in _members(model).items() if tensor in trained)


def _is_moment(key: str, value: Any) -> bool:
    return key != "step" and isinstance(value, Tensor | Stored)


def optimizer_parts(model: nn.Module, optimizer: wy.optim.Optimizer) -> dict[str, dict[str, Part]]:
    """The optimizer's state, by the names of the parameters."""
    return {
        name: {
            key: Part(x := wy.as_tensor(value), placement_of(parameter if _is_moment(key, value) else x))
            for key, value in optimizer.state[parameter].items()
        }
        for name, parameter in _named(model, optimizer)
        if parameter in optimizer.state
    }


def restore_optimizer(model: nn.Module, optimizer: wy.optim.Optimizer, state: Mapping[str, Any]) -> None:
    optimizer.state.clear()
    for name, parameter in _named(model, optimizer):
        for key, value in state.get(name, {}).items():
            like = parameter if _is_moment(key, value) else wy.empty(value.shape, dtype=value.dtype)
            restored = wy.empty_like(like, device=parameter.device).copy_(own_part(value, like, f"{key} of {name}"))
            optimizer.state[parameter][key] = restored


def save(
    path: Path_, model: nn.Module, optimizer: wy.optim.Optimizer | None = None, group: Group | None = None, **extra: Any
) -> None:
    """Every rank calls it. `extra`, such as the step, is whatever `wy.save` takes; the first rank's is kept."""
    state: dict[str, Any] = {"model": model_parts(model), "extra": [extra]}
    if optimizer:
        state["optimizer"] = optimizer_parts(model, optimizer)
        state["groups"] = [{k: v for k, v in each.items() if k != "params"} for each in optimizer.param_groups]
    save_state(state, path, group)


def is_saved(path: Path_) -> bool:
    """Whether a whole checkpoint is there."""
    return (Path(path) / INDEX).exists()


@wy.no_grad()
def load(path: Path_, model: nn.Module, optimizer: wy.optim.Optimizer | None = None) -> dict[str, Any]:
    """Reads this rank's parts, whatever layout saved them. Returns what was saved as `extra`."""
    state = load_state(path)
    if missing := [name for name in _members(model) if name not in state["model"]]:
        raise ValueError(f"{path} lacks the weights {', '.join(missing[:5])}")
    if optimizer and len(state.get("groups", ())) != len(optimizer.param_groups):
        raise ValueError(f"{path} has no state of an optimizer with {len(optimizer.param_groups)} groups")
    for name, tensor in _members(model).items():
        tensor.copy_(own_part(state["model"][name], tensor, name))
    if optimizer:
        restore_optimizer(model, optimizer, state["optimizer"])
        for group, saved in zip(optimizer.param_groups, state["groups"], strict=True):
            group.update(saved)
    return state["extra"][0]


def join_parts(
    parts: Mapping[str, Part], allocate: Callable[..., Tensor] | None = wy.empty, group: Group | None = None
) -> dict[str, Tensor]:
    """The whole tensors, on the CPU. A rank whose `allocate(shape, dtype=)` is None only gives."""
    group, wholes = group or world(), {}
    for (name,), (shape, dtype, boxes) in _deal({(name,): part for name, part in parts.items()}, group).items():
        if allocate:
            wholes[name] = allocate(shape, dtype=dtype)
        for box in boxes:
            own = box.rank == group.rank
            values = with_rows(parts[name].tensor).cpu().clone() if own else wy.empty(box.shape, dtype=dtype)
            broadcast(values, box.rank, group)
            if allocate:
                with_rows(wholes[name])[Placement(shape, box.start).box(box.shape)] = values
    return wholes


def full_state_dict(model: nn.Module, group: Group | None = None) -> dict[str, Tensor]:
    """Every rank calls it, and gets the state dict that one process would have."""
    return join_parts(model_parts(model), group=group)
