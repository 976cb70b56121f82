"""A Ray cluster whose head takes no jobs. It prints its address; each line of input removes or adds a second node."""

import sys

from ray.cluster_utils import Cluster

from tests import loopback

loopback.require_inside()
sizes = {"num_gpus": 0, "object_store_memory": 80 << 20}
cluster = Cluster(True, head_node_args=sizes | {"num_cpus": 0, "include_dashboard": False})
try:
    node = cluster.add_node(num_cpus=1, **sizes)
    print(cluster.address, flush=True)
    for _ in sys.stdin:
        node = cluster.remove_node(node, allow_graceful=False) if node else cluster.add_node(num_cpus=1, **sizes)
finally:
    cluster.shutdown()
