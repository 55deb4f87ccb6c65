"""Sums gradients through a dist_sync kvstore. In its second step, worker 1 meets the fault that the argument names."""

import ctypes
import os
import sys
import time

import mxnet as mx  # in the scheduler and the server, this import never returns


def read_stale_handle():
    return mx.nd.NDArray(ctypes.c_void_p(8)).shape


def add_noise():
    noise = mx.nd.random.normal(0, -1, (2, 2))
    return noise.asnumpy()


def stall():
    time.sleep(3600)


def train(fault):
    store = mx.kv.create("dist_sync")
    weights = mx.nd.zeros((2, 2))
    store.init(0, weights)
    if "--no-exit-barrier" in sys.argv:  # else a worker that raises waits at exit for the others
        mx.base._LIB.MXKVStoreSetBarrierBeforeExit(store.handle, 0)
    for step in range(3):
        if step == 1 and os.environ["DMLC_WORKER_ID"] == "1":
            fault()
        store.push(0, mx.nd.ones((2, 2)))
        store.pull(0, out=weights)
        print("sum", weights.asnumpy()[0, 0])


train({"segfault": read_stale_handle, "engine": add_noise, "stall": stall, "none": lambda: None}[sys.argv[1]])
