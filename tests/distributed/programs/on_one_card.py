"""Runs a program with several ranks on one GPU, which NCCL allows if it takes them for different hosts."""

import os
import runpy
import sys

os.environ |= {"NCCL_HOSTID": f"rank-{os.environ['PMI_RANK']}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
runpy.run_module(f"{__package__}.{sys.argv.pop(1)}", run_name="__main__")
