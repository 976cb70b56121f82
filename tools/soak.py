"""Mistreats fine-tuning jobs, and checks that they end with the weights of an unbroken one, bit for bit.

`python -m tools.soak [PART...]`. The part `disk` mounts a small tmpfs, in a user namespace of its own.
"""

import argparse
import errno
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

FIXTURES = Path(__file__).parents[1] / "tests" / "fixtures"
MODEL = FIXTURES / "bert"  # tiny, so that most of a step is its save


def command(output: Path, ranks: int, steps: int, shard: bool = False) -> list[str]:
    options = f"--max-steps {steps} --batch-size 5 --lr 1e-3 --dropout 0.1 --save-every 1 --device cpu -n {ranks}"
    paths = ["--model", str(MODEL), "--train", str(FIXTURES / "rows.csv"), "--output", str(output)]
    return [sys.executable, "-m", "wherry", "finetune", "text-classification", *paths, *options.split()] + [
        "--shard"
    ] * shard


def finish(job: list[str]) -> tuple[bytes, list[float], list[str]]:
    """The weights, the losses, and the files that are left."""
    finished = subprocess.run(job, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    output = Path(job[job.index("--output") + 1])
    losses = json.loads((output / "metrics.json").read_text())["train"]["losses"]
    names = sorted(path.name.partition("-")[0] for path in output.rglob("*"))  # a shard's name ends at random
    return (output / "model.safetensors").read_bytes(), losses, names


def _saved_step(output: Path) -> int:
    return max((int(path.stem.removeprefix("step-")) for path in output.glob("checkpoints/step-*")), default=0)


def _kill_once(job: list[str], output: Path, chance: random.Random) -> str:
    """Says when it struck. One kill in five comes at any time, start-up included; the rest after another save."""
    before, early = _saved_step(output), chance.random() < 0.2
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(job, stdout=log, stderr=log) as process:
        while not early and _saved_step(output) <= before and process.poll() is None:
            time.sleep(0.002)
        time.sleep(chance.uniform(0, 1 if early else 0.03))
        if process.poll() is not None:
            log.seek(0)
            assert process.returncode == 0, log.read()
            return "too late"
        family = [first := psutil.Process(process.pid), *first.children(recursive=True)]
        for victim in chance.choice([family, [chance.choice(family)]]):
            with suppress(psutil.NoSuchProcess):
                victim.send_signal(signal.SIGKILL)
        process.wait()
        deadline = time.monotonic() + 60
        for member in family:
            with suppress(psutil.NoSuchProcess):
                while member.status() != psutil.STATUS_ZOMBIE:
                    assert time.monotonic() < deadline, f"{member.cmdline()} has outlived its job"
                    time.sleep(0.01)
    if any(output.rglob(".*")):
        return "inside a write"
    return "between writes" if _saved_step(output) > before else "while starting"


def kills(scratch: Path, count: int, seed: int, ranks: int = 1, shard: bool = False) -> str:
    chance, moments, steps = random.Random(seed), Counter[str](), 100
    expected, output = finish(command(scratch / "unbroken", ranks, steps, shard)), scratch / "killed"
    job, jobs = command(output, ranks, steps, shard), 0
    while (left := count - moments.total()) > 0:
        moment = _kill_once(job, output, chance)
        moments[moment] += moment != "too late"
        if moment == "too late" or left == 1:
            assert finish(job) == expected, f"the job differs from the unbroken one, with the seed {seed}"
            shutil.rmtree(output)
            jobs += 1
    return f"{jobs} jobs end bit-identical after {count} kills: {dict(+moments)}"


def _fill(path: Path, spare: int) -> None:
    with path.open("ab", buffering=0) as file:
        try:
            while True:
                file.write(bytes(4096))
        except OSError as error:
            assert error.errno == errno.ENOSPC
        file.truncate(max(file.tell() - spare, 0))


def disk(scratch: Path, seed: int) -> str:
    """The disk is full before the job begins, fills while it runs, and fills before the model is exported."""
    (small := scratch / "small").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", str(small)], check=True)
    chance, failures, ballast, output = random.Random(seed), 0, small / "ballast", small / "job"
    try:
        for ranks in (1, 2):
            expected = finish(command(scratch / f"unbroken-{ranks}", ranks, 100, ranks > 1))
            job = command(output, ranks, 100, ranks > 1)
            for moment in ("before", "during", "during", "export"):
                if moment == "export":
                    assert finish(job) == expected
                    for name in ("metrics.json", "model.safetensors"):
                        (output / name).unlink()
                if moment != "during":
                    _fill(ballast, 0)
                before = _saved_step(output)
                with subprocess.Popen(job, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
                    while moment == "during" and process.poll() is None:
                        if _saved_step(output) > before:
                            _fill(ballast, chance.randrange(50_000))
                        time.sleep(0.002)
                    log = process.communicate()[1]
                assert process.returncode == 1 and "No space left" in log and "Traceback" not in log, log
                ballast.unlink()
                failures += 1
            assert finish(job) == expected
            shutil.rmtree(output)
    finally:
        subprocess.run(["umount", str(small)], check=True)
    return f"{failures} runs stop with a message, and both jobs end bit-identical"


def rivals(scratch: Path) -> str:
    expected = finish(command(scratch / "alone", 1, 300))
    job = command(scratch / "shared", 1, 300)
    started = [subprocess.Popen(job, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) for _ in range(4)]
    logs = [process.communicate()[1] for process in started]
    refused = sum("another job is writing" in log for log in logs)
    assert [log.count("\ntrained") for log in logs].count(1) == 1, logs
    assert refused + sum("already finished" in log for log in logs) == 3, logs
    assert finish(job) == expected
    return f"of 4 jobs started at once into one folder, 1 trains and {refused} are refused"


def memory(scratch: Path, seed: int, steps: int = 5000) -> str:
    import wherry_suites

    chance, words = random.Random(seed), (MODEL / "vocab.txt").read_text().split()[5:]
    lengths = [chance.choice([1, 14, chance.randint(1, 14)]) for _ in range(997)]
    rows = [{"text": " ".join(chance.choices(words, k=length)), "label": length % 3} for length in lengths]
    process, sizes = psutil.Process(os.getpid()), []
    wherry_suites.finetune(
        "text-classification", model=MODEL, train=rows, output=scratch / "job", max_steps=steps, batch_size=128,
        callbacks=[lambda event: sizes.append(process.memory_info().rss / 2**20)], device="cpu", quiet=True,
    )  # fmt: skip
    early, late = max(sizes[: steps // 5]), max(sizes)
    assert late < early * 1.05, (early, late)
    return f"{early:.1f} MiB resident by step {steps // 5:,}, and {late:.1f} by step {steps:,}"


def main() -> None:
    parts = {
        "one-rank": lambda scratch: kills(scratch, options.kills, options.seed),
        "two-ranks": lambda scratch: kills(scratch, options.kills, options.seed, 2),
        "sharded": lambda scratch: kills(scratch, options.kills, options.seed, 2, True),
        "disk": lambda scratch: disk(scratch, options.seed),
        "rivals": rivals,
        "memory": lambda scratch: memory(scratch, options.seed),
    }
    parser = argparse.ArgumentParser("python -m tools.soak", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; all by default")
    parser.add_argument("--kills", type=int, default=100, help="for each of the first three parts")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--unshared", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    for part in options.parts or parts:
        if part == "disk" and not options.unshared:
            again = [sys.executable, "-m", "tools.soak", "disk", "--seed", str(options.seed), "--unshared"]
            subprocess.run(["unshare", "--mount", "--map-root-user", *again], check=True)
            continue
        with tempfile.TemporaryDirectory() as scratch:
            print(f"{part}: {parts[part](Path(scratch))}", flush=True)


if __name__ == "__main__":
    main()
