import functools

import pytest

from tests.distributed.programs import collectives, strategies
from tests.distributed.ranks import command, results


@functools.cache
def outcome(ranks, program):
    return results(command(ranks, program, "cpu", options=["--devices", "cpu"]))


@pytest.mark.parametrize("check", collectives.check)
@pytest.mark.parametrize("ranks", [1, 3])
def test_collectives(ranks, check):
    assert not outcome(ranks, "collectives")[check]


@pytest.mark.parametrize("check", strategies.check)
@pytest.mark.parametrize("ranks", [1, 4])
def test_strategies(ranks, check):
    assert not outcome(ranks, "strategies")[check]
