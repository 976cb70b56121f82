"""How ranks fail to work together."""

from collections.abc import Iterable


class MismatchError(RuntimeError):
    """Ranks made calls that do not fit each other."""


class StallError(TimeoutError):
    """A rank kept the others waiting for too long."""


def name_ranks(ranks: Iterable[int]) -> str:
    *first, last = sorted(ranks)
    if len(first) > 8:
        return f"ranks {', '.join(map(str, first[:8]))} and {len(first) - 7} more"
    return f"ranks {', '.join(map(str, first))} and {last}" if first else f"rank {last}"


def mismatch(calls: dict[int, str]) -> MismatchError:
    callers: dict[str, list[int]] = {}
    for rank, call in sorted(calls.items()):
        callers.setdefault(call, []).append(rank)
    parts = (f"{name_ranks(ranks)} reached {call}" for call, ranks in callers.items())
    return MismatchError(f"the ranks disagree: {'; '.join(parts)}")
