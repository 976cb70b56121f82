"""The server's side of PMI-1, the line protocol by which MPICH's processes find each other.

It is a dictionary and a barrier. Flux's RFC 13 specifies it.
"""

from __future__ import annotations

import os
from collections.abc import Sequence


class Directory:
    def __init__(self, ranks_by_host: Sequence[int]) -> None:
        self._size, self._name = sum(ranks_by_host), f"wherry_{os.urandom(6).hex()}"
        runs: list[list[int]] = []  # first host, hosts, ranks on each
        for host, count in enumerate(ranks_by_host):
            if runs and runs[-1][2] == count:
                runs[-1][1] += 1
            else:
                runs.append([host, 1, count])
        blocks = ",".join(f"({','.join(map(str, run))})" for run in runs)
        self._values = {"PMI_process_mapping": f"(vector,{blocks})"}
        self._waiting: list[int] = []  # at the barrier
        self.joined: set[int] = set()  # the ranks that have started MPI
        self.left: set[int] = set()  # and ended it

    def answer(self, rank: int, request: str) -> list[tuple[int, str]]:
        """The lines to send, each with its rank."""
        fields = dict(field.partition("=")[::2] for field in request.split())
        match fields.get("cmd"):
            case "init":
                self.joined.add(rank)
                reply = "response_to_init pmi_version=1 pmi_subversion=1 rc=0"
            case "get_maxes":
                reply = "maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024"
            case "get_appnum":
                reply = "appnum rc=0 appnum=0"
            case "get_universe_size":
                reply = f"universe_size rc=0 size={self._size}"
            case "get_my_kvsname":
                reply = f"my_kvsname rc=0 kvsname={self._name}"
            case "put":
                self._values[fields["key"]], reply = fields["value"], "put_result rc=0"
            case "get":
                value = self._values.get(fields["key"])
                reply = "get_result rc=1 msg=not_found" if value is None else f"get_result rc=0 value={value}"
            case "barrier_in":
                self._waiting.append(rank)
                if len(self._waiting) < self._size:
                    return []
                waiting, self._waiting = self._waiting, []
                return [(each, "cmd=barrier_out rc=0\n") for each in waiting]
            case "finalize":
                self.left.add(rank)
                reply = "finalize_ack rc=0"
            case _:  # such as abort
                raise LookupError(request)
        return [(rank, f"cmd={reply}\n")]
