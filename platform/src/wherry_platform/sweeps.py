"""Which settings a sweep tries, and which trials it gives up."""

from __future__ import annotations

import math
import random
import statistics
from collections import defaultdict
from typing import Any

import sqlalchemy as sql
from sqlalchemy.orm import Session

from wherry.errors import UserError

from .tables import Job, Point, Sweep

MOST_TRIALS = 200
_RIVALS = 2  # that must have come as far before a trial is judged


def choose(space: dict[str, list[Any]], trials: int | None) -> list[dict[str, Any]]:
    """Every combination, or so many different ones at random."""
    space = {option: list(dict.fromkeys(values)) for option, values in space.items()}
    count = math.prod(map(len, space.values()))
    if count > MOST_TRIALS and not trials:
        raise UserError(f"there are {count:,} combinations; say how many trials to run, up to {MOST_TRIALS}")
    generator, numbers = random.Random(0), set(range(count) if count <= (trials or count) else ())
    while len(numbers) < min(count, trials or count):
        numbers.add(generator.randrange(count))
    chosen: list[dict[str, Any]] = []
    for number in sorted(numbers):
        chosen.append({})
        for option, values in space.items():
            number, place = divmod(number, len(values))
            chosen[-1][option] = values[place]
    return chosen


def merit(metric: str, score: float) -> float:
    """Higher is better."""
    return -score if metric == "loss" else score


def is_hopeless(session: Session, sweep: Sweep, job: Job) -> bool:
    """The median rule: its best score is worse than the others' median after as many evaluations, or at their end."""
    if not (sweep.early_stopping and sweep.metric) or job.spared or job.step >= (job.total_steps or 0):
        return False
    merits = defaultdict(list)
    points = sql.select(Point).join(Job).where(Job.sweep_id == sweep.id, Point.curve == f"eval/{sweep.metric}")
    for point in session.scalars(points.order_by(Point.step)):
        merits[point.job_id].append(merit(sweep.metric, point.value))
    own = merits.pop(job.id, [])
    ended = set(session.scalars(sql.select(Job.id).filter_by(sweep_id=sweep.id, status="succeeded")))
    rivals = [max(other[: len(own)]) for id, other in merits.items() if own and (len(other) >= len(own) or id in ended)]
    return len(rivals) >= _RIVALS and max(own) < statistics.median(rivals)
