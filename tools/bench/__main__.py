"""python -m tools.bench NAME [options]"""

import argparse
import os

from . import (
    accuracy,
    attention,
    compiling,
    distributed,
    examples,
    export,
    finetune,
    fusion,
    gemm,
    generate,
    ops,
    platform,
    quantize,
    scaling,
    serve,
    small_ops,
    startup,
    survey,
)

parser = argparse.ArgumentParser(prog="python -m tools.bench", description="Runs Wherry and its peers side by side.")
commands = parser.add_subparsers(required=True, metavar="NAME")
for module in (
    finetune,
    accuracy,
    generate,
    gemm,
    small_ops,
    ops,
    platform,
    quantize,
    fusion,
    compiling,
    examples,
    export,
    startup,
    survey,
    attention,
    serve,
    distributed,
    scaling,
):
    command = commands.add_parser(
        module.__name__.rpartition(".")[2].replace("_", "-"), help=module.__doc__.splitlines()[0]
    )
    getattr(module, "add_options", lambda _: None)(command)
    command.set_defaults(run=module.run)
options = parser.parse_args()
os.environ["HF_HUB_ETAG_TIMEOUT"] = "3600"  # the peers download too; see _LONGEST_WAIT in wherry_suites.zoo.hub
options.run(options)
