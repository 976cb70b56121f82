"""Several hosts, and Ray. Each test runs in a network namespace of its own, which has no way out."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.distributed.programs import collectives
from tests.distributed.ranks import LAUNCH, command, run

UNSHARE = ["unshare", "--net", "--mount", *["--map-root-user"] * (os.getuid() != 0)]
# Libraries list the interfaces in /sys, which shows those of the namespace that mounted it.
SET_UP = "mount -t sysfs sysfs /sys; ip link set lo up"


@pytest.fixture
def cut_off(tmp_path):
    """Runs a shell script where there is only loopback, with the settings that keep Ray from looking further."""
    if not shutil.which("ip") or subprocess.run([*UNSHARE, "sh", "-ec", SET_UP], capture_output=True).returncode:
        pytest.skip("needs iproute2, and the right to make network namespaces")
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray would ask the cloud's metadata addresses
    settings = {
        "HOME": str(tmp_path),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        **dict.fromkeys(["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"], ""),
    }
    return lambda script, *words, **more: run(
        [*UNSHARE, "sh", "-ec", f"{SET_UP}; {script}", "sh", *words], **settings | more
    )


TWO_HOSTS = f"""
unshare --net --mount --ipc --uts sh -ec '{SET_UP}; hostname far; touch ~/ready; exec sleep 600' >&- 2>&- &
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
