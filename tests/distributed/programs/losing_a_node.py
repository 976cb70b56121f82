"""Runs a launcher on a Ray cluster of two nodes, and removes one once a file appears."""

import socket
import subprocess
import sys
import time
from pathlib import Path

assert [name for _, name in socket.if_nameindex()] == ["lo"], "Ray must not be able to reach out"

from ray.cluster_utils import Cluster  # noqa: E402

sign, *words = sys.argv[1:]
node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 80 << 20}
cluster = Cluster(True, head_node_args=node | {"include_dashboard": False})
try:
    second = cluster.add_node(**node)
    at = words.index("-n")
    job = subprocess.Popen([*words[:at], "--ray", cluster.address, *words[at:]])
    while job.poll() is None and not Path(sign).exists():
        time.sleep(0.1)
    cluster.remove_node(second)
    sys.exit(job.wait())
finally:
    cluster.shutdown()
