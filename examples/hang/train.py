"""Only the rank that sees a bad loss enters an extra collective. Run it with torchrun and three or more ranks."""

import torch
import torch.distributed as dist


def count_bad_losses():
    dist.all_reduce(torch.ones(1))


def train(rank):
    for step in range(10):
        loss = float("inf") if (rank, step) == (1, 4) else 0.5
        if loss > 100:
            count_bad_losses()
        dist.barrier()
        if rank == 0:
            print("step", step, flush=True)


dist.init_process_group("gloo")
train(dist.get_rank())
