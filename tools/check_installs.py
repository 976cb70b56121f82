"""Installs Wherry in each way that a user can, into new environments outside the checkout, and gives each layer a job.

Run `make dist` first, with the Python that you give here. Every way but `wheels` builds the core. `git` and
`subdirectories` take the last commit. SKBUILD_CMAKE_DEFINE=WHERRY_KERNELS=baseline makes those builds shorter.
"""

import argparse
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
LARGEST_WHEEL = 15e6  # bytes

TRAINING = """
import wherry as wy
model, x = wy.nn.Linear(4, 1), wy.randn(64, 4)
optimizer = wy.optim.SGD(model.parameters(), 0.1)
@wy.jit
def step():
    optimizer.zero_grad()
    (loss := (model(x)[:, 0] - x[:, 1]).square().mean()).backward()
    optimizer.step()
    return loss
assert [step().item() for _ in range(200)][-1] < 1e-3
print(wy.cpu.get_instruction_set())
"""
RANKS = "import wherry as wy, wherry_distributed as d; d.all_reduce(x := wy.ones(1)); assert x.item() == 2"

# For each layer, from the lowest up: the arguments of `wherry` that do its job.
JOBS = {
    "core": [["env"]],
    "distributed": [["launch", "-n", "2", "--devices", "cpu", "ranks.py"]],
    "suites": [
        "finetune text-classification --model bert --train rows.csv --max-steps 2 --output tuned".split(),
        "predict tuned --input rows.csv".split(),
    ],
    "components": [
        "quantize tuned --output int8".split(),
        "export tuned --onnx tuned.onnx".split(),
        "inspect tuned --data rows.csv --html report.html".split(),
    ],
    "platform": [["platform", "serve", "--help"]],  # to serve is to start Ray, which `make test-all` does
}


class Environment:
    def __init__(self, python: str, folder: Path) -> None:
        self.folder, self.bin = folder, folder / "venv" / "bin"
        subprocess.run([python, "-m", "venv", folder / "venv"], check=True)
        shutil.copytree(FIXTURES / "bert", folder / "bert")
        shutil.copy(FIXTURES / "rows.csv", folder)
        (folder / "ranks.py").write_text(RANKS)

    def run(self, *command: str | Path, may_fail: bool = False) -> str:
        """With nothing but the environment on the path, so no compiler."""
        bare = {"PATH": str(self.bin), "HOME": str(self.folder)}
        finished = subprocess.run(command, cwd=self.folder, env=bare, capture_output=True, text=True)
        assert may_fail or finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout + finished.stderr

    def install(self, *sources: str | Path) -> None:
        pip = [self.bin / "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"]
        subprocess.run([*pip, *sources], cwd=self.folder, check=True)

    def installed(self) -> set[str]:
        return {path.name.partition("-")[0].lower() for path in self.folder.glob("venv/lib/*/*/*.dist-info")}

    def try_layer(self, layer: str) -> None:
        for arguments in JOBS[layer]:
            self.run("wherry", *arguments, may_fail=arguments == ["env"] and "SKBUILD_CMAKE_DEFINE" in os.environ)
        if layer == "core":
            self.run("python", "-c", TRAINING)
        assert not self.installed() & {"torch", "transformers", "jax"}
        [licence] = self.folder.glob(f"venv/lib/*/*/wherry_{layer}-*.dist-info/licenses/LICENSE")
        assert licence.read_text() == (ROOT / "LICENSE").read_text()
        print(f"  {layer} works", flush=True)

    def climb(self, core: str | Path) -> None:
        """Each further layer is installed by the command that `wherry` gives when it is missing."""
        self.install(core)
        for count, layer in enumerate(JOBS, 1):
            if layer != "core":
                refusal = self.run("wherry", JOBS[layer][0][0], may_fail=True)
                self.install(*shlex.split(refusal.partition("; run pip install")[2]))
            assert sum(name.startswith("wherry_") for name in self.installed()) == count
            self.try_layer(layer)


def wheels(environment: Environment) -> None:
    [wheel] = (ROOT / "dist").glob("wherry_core-*.whl")
    assert wheel.stat().st_size < LARGEST_WHEEL
    kernels = [
        Path(name).stem.removeprefix("_kernels_") for name in zipfile.ZipFile(wheel).namelist() if "/_kernels_" in name
    ]
    print(f"  the core's is {wheel.stat().st_size / 1e6:.1f} MB, with {', '.join(sorted(kernels))}")
    environment.climb(wheel)
    if platform.machine() == "x86_64" and (emulator := shutil.which("qemu-x86_64")):
        for processor, expected in {"Nehalem": "baseline", "Haswell": "avx2"}.items():
            assert expected in environment.run(emulator, "-cpu", processor, environment.bin / "python", "-c", TRAINING)
            print(f"  the core works on an emulated {processor}", flush=True)


def sources(environment: Environment) -> None:
    environment.climb(*(ROOT / "dist").glob("wherry_core-*.tar.gz"))


def subdirectories(environment: Environment) -> None:
    environment.climb(f"git+{ROOT.as_uri()}#subdirectory=core")


def git(environment: Environment) -> None:
    environment.install(f"git+{ROOT.as_uri()}")
    for layer in JOBS:
        environment.try_layer(layer)


if __name__ == "__main__":
    ways = {way.__name__: way for way in (wheels, sources, subdirectories, git)}
    parser = argparse.ArgumentParser("python -m tools.check_installs", description=__doc__)
    parser.add_argument("ways", nargs="*", help=f"of {', '.join(ways)}; all by default")
    parser.add_argument("--python", default=sys.executable)
    options = parser.parse_args()
    for name in options.ways or ways:
        with tempfile.TemporaryDirectory() as scratch:
            environment = Environment(options.python, Path(scratch))
            print(f"{name}, with {environment.run('python', '--version').strip()}", flush=True)
            ways[name](environment)
