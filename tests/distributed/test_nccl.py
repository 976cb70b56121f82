import pytest

import wherry as wy
from tests.distributed.programs import collectives, strategies
from tests.distributed.ranks import command, results

pytestmark = [pytest.mark.gpu, pytest.mark.real_gpu]
PROGRAMS = {"collectives": collectives, "strategies": strategies}


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("ranks", [1, 2])
def test_on_gpus(ranks, program):
    words = ["on_one_card", program] if ranks > wy.cuda.device_count() else [program]
    found = results(command(ranks, *words, "cuda", options=["--timeout", 25]), timeout=90)
    assert found == dict.fromkeys(PROGRAMS[program].check, "")
