"""Runs four Ray tasks on two workers. The last meets the fault that the argument names."""

import ctypes
import os
import sys
import threading
from pathlib import Path

import ray


def read_stale_handle():
    return ctypes.string_at(8)


def wait_for_shard():
    threading.Event().wait()


@ray.remote(max_retries=0)
def load(shard, fault):
    if shard == 3 and fault:
        Path("faulty.pid").write_text(str(os.getpid()))
        fault()
    return shard


def main(fault):
    ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=100 << 20)
    print("sum", sum(ray.get([load.remote(shard, fault) for shard in range(4)])))


main({"segfault": read_stale_handle, "stall": wait_for_shard, "none": None}[sys.argv[1]])
