"""Rank 1 leaves a collective out and waits for data. Rank 0 waits behind that collective until its watchdog aborts."""

import queue
import sys
from datetime import timedelta

import torch
import torch.distributed as dist
from devices import choose_device


def next_batch():
    return queue.Queue().get()


def reduce_gradients(gradients):
    dist.all_reduce(gradients)


choose_device()
dist.init_process_group("nccl", timeout=timedelta(seconds=float(sys.argv[1])))
gradients = torch.ones(1024, device="cuda")
for step in range(3):
    if (dist.get_rank(), step) == (1, 2):
        next_batch()
    reduce_gradients(gradients)
    gradients.sum().item()
next_batch()
