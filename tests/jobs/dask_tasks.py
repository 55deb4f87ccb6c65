"""Runs four Dask tasks on two worker processes. The last meets the fault that the argument names."""

import ctypes
import os
import sys
import threading
from pathlib import Path

import dask
from distributed import Client, LocalCluster


def read_stale_handle():
    return ctypes.string_at(8)


def wait_for_shard():
    threading.Event().wait()


def load(shard, fault):
    if shard == 3 and fault:
        Path("faulty.pid").write_text(str(os.getpid()))
        fault()
    return shard


def main(fault):
    dask.config.set({"distributed.scheduler.allowed-failures": 0})
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        print("sum", sum(client.gather(client.map(load, range(4), fault=fault))))


if __name__ == "__main__":
    main({"segfault": read_stale_handle, "stall": wait_for_shard, "none": None}[sys.argv[1]])
