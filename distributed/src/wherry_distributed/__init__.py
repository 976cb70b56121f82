"""Wherry's distributed layer: the same model, on several processes, GPUs and hosts."""

from .batch_norm import synchronize_batch_norm
from .checkpoint import full_state_dict, is_saved, load, save
from .collectives import (
    all_gather,
    all_gather_object,
    all_reduce,
    all_to_all,
    barrier,
    broadcast,
    broadcast_object,
    received,
    recv,
    reduce_scatter,
    reduced,
    send,
    together,
)
from .errors import MismatchError, StallError
from .group import Group, init, local_rank, new_group, rank, world, world_size
from .mesh import Mesh
from .parallel import parallelize
from .pipeline import Pipeline
from .placement import gradient_norm
from .plan import Plan
from .replicas import DataParallel, no_sync
from .sharding import shard
from .tensor_parallel import SplitInputs, SplitOutputs
from .work import Work
