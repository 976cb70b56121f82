import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import wherry as wy
import wherry_distributed as dist
from tests.distributed.ranks import LAUNCH, ROOT, command, run
from wherry._cores import available_cores
from wherry.errors import UserError
from wherry_distributed.launcher.job import launch
from wherry_distributed.launcher.links import parse_hosts


def faulty(fault, folder, *options, arguments=()):
    return command(2, "faults", fault, folder, *arguments, options=["--log-dir", folder, "--devices", "cpu", *options])


def survivors(folder):
    """Of the agent, the ranks, and what those started."""
    ids = {pid for path in folder.glob("*.pids") for pid in path.read_text().split()}
    assert ids

    def lives(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
        except OSError:
            return False

    return set(filter(lives, ids))


def test_jobs_run_side_by_side_and_share_the_cores(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "WHERRY_THREADS"}
    folders = [tmp_path / name for name in "ab"]
    jobs = [
        subprocess.Popen(
            faulty("none", x, arguments=["-n", "--help"]), cwd=ROOT, env=environment, stdout=subprocess.PIPE
        )
        for x in folders
    ]
    line = f"{max(available_cores() // 2, 1)} threads, ['-n', '--help']"
    for job, folder in zip(jobs, folders, strict=True):
        assert sorted(job.communicate(timeout=120)[0].decode().splitlines()) == [line, f"[rank 1] {line}"]
        assert job.returncode == 0
        assert (folder / "rank-1.log").read_text() == line + "\n"
        assert not survivors(folder)


@pytest.mark.parametrize(
    ("fault", "status", "told"),
    [
        ("raises", 1, r"ZeroDivisionError: the true cause\n.*rank 1 failed; its log is \S+rank-1.log"),
        ("exits", 7, "rank 1 exited with status 7"),
        ("vanishes", 1, "rank 1 exited without leaving the job"),
        ("is killed", 137, "rank 1 was killed by SIGKILL"),
        (
            "ends early",
            1,
            r"rank 0 reached all_reduce\(\(3,\) of float32, sum\); rank 1 reached the end of the program",
        ),
        ("receives", 1, r"rank 0 reached all_reduce.*; rank 1 reached recv\(\(2,\) of float32\) from rank 0"),
        ("has fewer batches", 1, "rank 0 reached the averaging of gradients.*; rank 1 reached all_reduce"),
        ("stalls", 1, r"rank 1 did not join rank 0 in all_reduce.* within 4 s\nrank 1 is at:.*in dawdle"),
    ],
)
def test_a_failure_ends_the_job_and_names_its_cause(fault, status, told, tmp_path):
    finished = run(faulty(fault, tmp_path, *["--timeout", 4] * (fault == "stalls")), status, timeout=120)
    assert re.search(told, finished.stderr, re.DOTALL), finished.stderr
    assert finished.stderr.count("Traceback") <= 1
    assert not survivors(tmp_path)


def test_a_rank_that_never_joins_is_named(tmp_path):
    assert "rank 1 ended while the others were waiting" in run(faulty("never joins", tmp_path), 1, timeout=120).stderr


def test_a_failed_job_is_started_again(tmp_path):
    assert "restart 1 of at most 2" in run(faulty("fails once", tmp_path, "--max-restarts", 2)).stderr


@pytest.mark.parametrize(("fault", "number"), [("sleeps", signal.SIGKILL), ("handles signals", signal.SIGTERM)])
def test_signals_to_the_launcher(fault, number, tmp_path):
    with subprocess.Popen(faulty(fault, tmp_path), cwd=ROOT, stdout=subprocess.PIPE, text=True) as job:
        assert all("threads" in job.stdout.readline() for _ in range(2))
        job.send_signal(number)
        assert job.stdout.read().count("saved") == 2 * (number == signal.SIGTERM)
    for _ in range(300):
        if survivors(tmp_path):
            time.sleep(0.1)
    assert not survivors(tmp_path)


def test_a_script_runs_under_mpiexec_and_alone(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, wherry as wy, wherry_distributed as dist\n"
        "dist.init()\n"
        "model = dist.DataParallel(wy.nn.Linear(1, 1))\n"
        "model(wy.tensor([dist.rank() + 1.0])).backward()\n"
        "sys.stdout.write(f\"{model.module.weight.grad.item()} {'mpi4py' in sys.modules}\\n\")\n"
        "assert not (sys.argv[1:] and dist.rank())\n"
        "dist.barrier()\n"
    )
    mpiexec = [Path(sys.executable).with_name("mpiexec"), "-n", 2, sys.executable, script]
    assert run([sys.executable, script]).stdout == run([*LAUNCH, "-n", 1, script]).stdout == "1.0 False\n"
    assert run(mpiexec).stdout == "1.5 True\n" * 2
    assert run([*mpiexec, "fail"], None, timeout=120).returncode


def test_hosts_are_parsed():
    assert parse_hosts("a:2,b:1", None) == parse_hosts("a,b", 3) == parse_hosts("a,b:1", 3) == {"a": 2, "b": 1}
    for text, ranks in [("a:2", 3), ("a,b", 1), ("a:x", None), ("a,a", 2), ("-x", 1), ("", 1)]:
        with pytest.raises(UserError, match="--hosts"):
            parse_hosts(text, ranks)


@pytest.mark.parametrize(
    ("program", "options", "message"),
    [
        (["missing.py"], {}, "no script missing.py"),
        ([__file__], {"ranks": 0}, "must be positive"),
        ([__file__], {"ranks": 3, "devices": "0,1"}, "3 ranks on a host need as many GPUs"),
        ([__file__], {"devices": "gpu"}, "--devices must be"),
    ],
)
def test_mistakes_are_refused(program, options, message):
    with pytest.raises(UserError, match=message):
        launch(program, **options)


def test_ranks_on_one_host_cannot_be_reached_from_the_network(tmp_path):
    (script := tmp_path / "ports.py").write_text(
        "import psutil, wherry_distributed as dist\n"
        "dist.barrier()\n"
        "assert {x.laddr.ip for x in psutil.Process().net_connections('inet')} <= {'127.0.0.1'}"
    )
    run([*LAUNCH, "-n", 2, "--devices", "cpu", script])


def test_no_result_goes_into_a_temporary_copy_of_the_working_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("WHERRY_WORKING_COPY", "1")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="needs an absolute path"):
        dist.save("saved", wy.nn.Linear(2, 2))
    with pytest.raises(UserError, match="needs an absolute path"):
        wy.save({}, "state.safetensors")
    assert not list(tmp_path.iterdir())
    dist.save(tmp_path / "saved", wy.nn.Linear(2, 2))
    assert dist.is_saved("saved")
