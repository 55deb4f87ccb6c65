"""Usage: cluster_job.py mpi|torch|plain MODE. The last rank does what MODE says, and the others wait for it."""

import ctypes
import os
import sys
import threading
import time

library, mode = sys.argv[1:3]

if library == "mpi":
    from mpi4py import MPI

    rank, size, barrier = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size, MPI.COMM_WORLD.Barrier
elif library == "torch":
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank, size, barrier = dist.get_rank(), dist.get_world_size(), dist.barrier
else:
    rank = int(os.environ.get("RANK") or os.environ["SLURM_PROCID"])
    size = int(os.environ.get("WORLD_SIZE") or os.environ["SLURM_NTASKS"])

    def barrier():
        """The ranks meet in a file, and never get past it."""
        if mode != "healthy":
            threading.Event().wait()


def wait_for_file(name):
    while not os.path.exists(name):
        time.sleep(0.05)


def misbehave():
    for other in range(rank):
        wait_for_file(f"ready.{other}")
    if mode == "raise":
        raise KeyError("no such shard")
    if mode == "crash":
        ctypes.string_at(0)
    if mode == "sigkill":
        os.kill(os.getpid(), 9)
    if mode == "hang":
        threading.Event().wait()
    if mode == "pause":
        with open("fifo") as fifo:
            fifo.read()
    if mode in ("work", "pause"):
        while not os.path.exists("enough"):
            print(".", end="", flush=True)
            time.sleep(0.1)


def synchronize():
    barrier()


def announce():
    open(f"ready.{rank}", "w").close()


if rank == size - 1:
    announce()
    misbehave()
    synchronize()
else:
    # One line, so that a rank which is ready is as good as waiting.
    announce() or synchronize()
