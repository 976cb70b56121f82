"""Runs a rank's script or module as Python would, and hands the cause of a failure to the launcher."""

import os
import runpy
import sys
import traceback
from pathlib import Path

from ..group import process


def _run(program: list[str]) -> None:
    if program[0] == "-m":
        sys.argv[:] = program[1:]
        runpy.run_module(program[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv[:], sys.path[0] = program, str(Path(program[0]).resolve().parent)
        runpy.run_path(program[0], run_name="__main__")


def main(report: int, program: list[str]) -> None:
    os.set_inheritable(report, False)
    launched = os.getpid()
    try:
        return _run(program)
    except SystemExit as error:
        if not error.code or os.getpid() != launched:
            raise
        cause, status = ("", error.code) if isinstance(error.code, int) else (f"{error.code}\n", 1)
    except KeyboardInterrupt:
        cause, status = "", 130
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename in (__file__, runpy.run_path.__code__.co_filename):
            frames = frames.tb_next
        cause, status = "".join(traceback.format_exception(type(error), error, frames)), 1
    process.failed = True
    with os.fdopen(report, "w", errors="replace") as file:
        file.write(cause)
    sys.exit(status)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
