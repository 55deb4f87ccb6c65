"""The job that accuracy.py breaks: steps of local work and one all-reduce, on gloo or on MPI."""

import datetime
import sys

STEPS = 8


def compute(step):
    return float(sum(range(10_000 * step)))


def train_step(step, all_reduce):
    return all_reduce(compute(step))


def on_gloo(timeout):
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    # A group of its own, so that a short time limit does not also apply to a slow start.
    dist.barrier()
    group = dist.new_group(timeout=datetime.timedelta(seconds=timeout))
    for step in range(STEPS):
        train_step(step, lambda value: dist.all_reduce(torch.tensor([value]), group=group))
    dist.destroy_process_group()


def on_mpi():
    from mpi4py import MPI

    for step in range(STEPS):
        train_step(step, MPI.COMM_WORLD.allreduce)


if __name__ == "__main__":
    if sys.argv[1] == "gloo":
        on_gloo(float(sys.argv[2]))
    else:
        on_mpi()
