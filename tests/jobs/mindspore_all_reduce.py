"""Sums gradients with MindSpore on the CPU. In its second step, rank 1 meets the fault that the argument names."""

import ctypes
import sys
import time

import mindspore as ms
from mindspore import ops
from mindspore.communication import get_rank, init, release


def multiply_wrong_shapes():
    return ops.matmul(ops.ones((2, 3)), ops.ones((4, 5))).asnumpy()


def read_header():
    return ctypes.string_at(8)


def stall():
    time.sleep(3600)


def train(fault):
    ms.set_device("CPU")
    init("mccl")
    all_reduce = ops.AllReduce()
    for step in range(3):
        print(f"rank {get_rank()} begins step {step}", flush=True)
        if step == 1 and get_rank() == 1:
            fault()
        print("sum", all_reduce(ops.ones((2, 2))).asnumpy()[0, 0], flush=True)
    release()


train({"shapes": multiply_wrong_shapes, "segfault": read_header, "stall": stall, "none": lambda: None}[sys.argv[1]])
