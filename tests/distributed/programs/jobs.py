"""Runs the fine-tuning jobs of a JSON file, one after another, and prints their metrics."""

import json
import math
import sys
from pathlib import Path

import wherry_distributed as dist
import wherry_suites
from wherry_suites.tasks import CausalLM


class Interrupted(Exception):
    pass


def run(options):
    until, poisoned, usual = options.pop("until", None), options.pop("poisoned", None), CausalLM.loss

    def callback(event):
        if event.step == until:
            raise Interrupted
        is_next = event.step + 1 == poisoned and dist.rank() == dist.world_size() - 1
        CausalLM.loss = (lambda *arguments: usual(*arguments) * math.nan) if is_next else usual

    try:
        return wherry_suites.finetune(**options, callbacks=[callback], quiet=True)
    except Interrupted:
        return None


if __name__ == "__main__":
    metrics = {name: run(options) for name, options in json.loads(Path(sys.argv[1]).read_text()).items()}
    if dist.rank() == 0:
        print(json.dumps(metrics))
