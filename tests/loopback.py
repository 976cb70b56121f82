"""python -m tests.loopback COMMAND: runs it in a network namespace that has only loopback.

A Ray head calls the clouds' metadata addresses unless it is told not to, so tests start one only in such a namespace.
"""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

UNSHARE = ["unshare", "--net", "--mount", *["--map-root-user"] * (os.getuid() != 0)]
# Libraries list the interfaces in /sys, which shows those of the namespace that mounted it.
SET_UP = "mount -t sysfs sysfs /sys; ip link set lo up"


def command(script, *words):
    return [*UNSHARE, "sh", "-ec", f"{SET_UP}; {script}", "sh", *words]


def settings(home):
    """Those that keep Ray from looking further."""
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # or Ray would ask the cloud's metadata addresses
    return {
        "HOME": str(home),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        "HF_HUB_OFFLINE": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        **dict.fromkeys(["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"], ""),
    }


def require_inside():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise RuntimeError("this starts Ray, so it must run under `python -m tests.loopback`, as `make test-all` does")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        sys.exit(subprocess.run(command('exec "$@"', *sys.argv[1:]), env=os.environ | settings(home)).returncode)
