"""Ranks that use NCCL. The argument names what rank 1 does wrong."""

import ctypes
import os
import queue
import sys
import time

import torch
import torch.distributed as dist
from devices import choose_device
from torch import nn


def next_batch():
    return queue.Queue().get()


def reduce_gradients(gradients):
    dist.all_reduce(gradients)


def step(model, label=0):
    labels = torch.tensor([label] * 8, device="cuda")
    loss = nn.functional.cross_entropy(model(torch.rand(8, 64, device="cuda")), labels)
    loss.backward()
    return loss.item()


def train(fault, wrap=nn.parallel.DistributedDataParallel):
    model = wrap(nn.Linear(64, 10).cuda())
    for number in range(200):
        if (rank, number) == (1, 3):
            fault(model)
        step(model)


def connected():
    gradients = torch.ones(1024, device="cuda")
    reduce_gradients(gradients)
    torch.cuda.synchronize()
    return gradients


def evaluate(model):
    end = time.monotonic() + 15
    while time.monotonic() < end:
        with torch.no_grad():
            model.module(torch.rand(8, 64, device="cuda")).sum().item()


def evaluates():
    train(evaluate)


def late_in_ddp():
    train(lambda model: next_batch())


def late_in_fsdp():
    from torch.distributed.fsdp import fully_shard

    train(lambda model: next_batch(), fully_shard)


def crashes():
    train(lambda model: ctypes.string_at(0))


def bad_label():
    train(lambda model: step(model, label=11))


def leaves():
    train(lambda model: sys.exit())


def never_connects():
    next_batch() if rank == 1 else connected()


def misses_barrier():
    connected()
    next_batch() if rank == 1 else dist.barrier()


def other_operation():
    gradients = connected()
    dist.broadcast(gradients, 0) if rank == 1 else reduce_gradients(gradients)
    gradients.sum().item()


def other_size():
    connected()
    gradients = torch.ones(1 << 22 if rank == 1 else 1 << 23, device="cuda")
    reduce_gradients(gradients)
    gradients.sum().item()
    dist.barrier()


def both_receive():
    gradients = connected()
    dist.send(gradients, 0) if rank == 1 else dist.recv(gradients, 1)
    dist.recv(gradients, 1 - rank)
    gradients.sum().item()


def endless_kernel():
    gradients = connected()
    if rank == 1:
        torch.cuda._sleep(2**60)
        torch.cuda.synchronize()
    reduce_gradients(gradients)
    gradients.sum().item()


def skips_batch():
    gradients = connected()
    try:
        torch.empty(1 << 40 if rank == 1 else 1, device="cuda")
        reduce_gradients(gradients)
        gradients.sum().item()
    except torch.OutOfMemoryError:
        next_batch()


def late_behind_the_gil():
    gradients = connected()
    next_batch() if rank == 1 else reduce_gradients(gradients)
    ctypes.PyDLL("libcuda.so.1").cuCtxSynchronize()


rank = int(os.environ["RANK"])
choose_device()
dist.init_process_group("nccl")
globals()[sys.argv[1]]()
dist.destroy_process_group()
