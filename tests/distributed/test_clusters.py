"""Several hosts, and Ray. Each test runs in a network namespace of its own, which has no way out."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests import loopback
from tests.distributed.programs import collectives
from tests.distributed.ranks import LAUNCH, command, run

pytestmark = pytest.mark.system


@pytest.fixture
def cut_off(tmp_path):
    """Runs a shell script where there is only loopback."""
    return lambda script, *words, **more: run(loopback.command(script, *words), **loopback.settings(tmp_path) | more)


TWO_HOSTS = f"""
unshare --net --mount --ipc --uts sh -ec '{loopback.SET_UP}; hostname far; touch ~/ready; exec sleep 600' >&- 2>&- &
export FAR=$!
trap 'kill $FAR' EXIT
until [ -e ~/ready ]; do sleep 0.1; done
ip link add near type veth peer name far netns $FAR
ip address add 192.0.2.1/24 dev near
ip link set near up
nsenter -t $FAR -n sh -ec 'ip address add 192.0.2.2/24 dev far; ip link set far up'
# The kernel reports a link as running up to a second later, and until then MPI passes it over.
until grep -qx up /sys/class/net/near/operstate; do sleep 0.1; done
until nsenter -t $FAR -m grep -qx up /sys/class/net/far/operstate; do sleep 0.1; done
"$@"
cat /sys/class/net/near/statistics/rx_bytes
"""


def test_a_job_crosses_two_hosts(cut_off, tmp_path):
    shell = tmp_path / "ssh"
    shell.write_text('test "$1" = far && exec nsenter -t "$FAR" -n -m -i -u sh -c "$2"')
    words = command(3, "both", "cpu", options=["--hosts", "localhost:2,far", "--devices", "cpu"])
    *_, found, received = cut_off(TWO_HOSTS, *words, WHERRY_SSH=f"sh {shell}").stdout.splitlines()
    assert json.loads(found) == dict.fromkeys([*collectives.check, "data_parallel", "sharded", "on_a_mesh"], "")
    assert int(received) > 10 << 20  # so the tensors took the wire


def test_a_launch_never_starts_a_cluster(cut_off):
    finished = cut_off('exec "$@"', *LAUNCH, "--ray", "auto", "-m", "this", expected=1, RAY_ADDRESS="local")
    assert "needs the address of a running cluster" in finished.stderr


def test_a_working_folder_that_ray_cannot_take_is_named(cut_off, tmp_path):
    (folder := tmp_path / "work").mkdir()
    (folder / "weights").write_bytes(os.urandom(3 << 20))
    words = [sys.executable, Path(__file__).with_name("programs") / "losing_a_node.py", tmp_path / "never"]
    words += ["env", f"RAY_max_grpc_message_size={2 << 20}", *LAUNCH, "-n", 1, "-m", "this"]
    finished = cut_off('exec "$@"', *words, cwd=folder, expected=1)
    assert "cannot use the Ray cluster" in finished.stderr and ".rayignore" in finished.stderr
    assert "Traceback" not in finished.stderr


def test_a_job_on_ray_outlives_a_node(cut_off, tmp_path):
    programs, folder = Path(__file__).with_name("programs"), tmp_path / "work"
    folder.mkdir()
    shutil.copy(programs / "resuming.py", folder)
    alone = run([sys.executable, "resuming.py", tmp_path / "alone"], cwd=folder)
    words = [sys.executable, programs / "losing_a_node.py", tmp_path / "saved.waiting", *LAUNCH]
    finished = cut_off('exec "$@"', *words, "-n", 2, "resuming.py", tmp_path / "saved", cwd=folder)
    assert "the cluster has room for 1 of 2 ranks" in finished.stderr
    found, expected = (json.loads(each.stdout.splitlines()[-1]) for each in (finished, alone))
    assert found["ranks"] == [2, 2, 2, 1, 1, 1]
    assert found["losses"] == pytest.approx(expected["losses"], abs=1e-5)
    assert found["folder"] != expected["folder"]  # it ran in the copy that was shipped
