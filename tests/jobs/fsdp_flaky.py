"""A distributed test that hangs in every other run: rank 1's loader loses a batch, and rank 0 waits in FSDP2."""

import os
import queue
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.testing._internal.common_distributed import MultiProcessTestCase

RUNS = Path("runs.txt")
READY = Path("ready.txt")
STEPS = 3


def next_batch(batches):
    return batches.get()


class TestTraining(MultiProcessTestCase):
    world_size = 2

    def setUp(self):
        super().setUp()
        with RUNS.open("a") as runs:
            runs.write("x")
        READY.unlink(missing_ok=True)
        self._spawn_processes()
        # The harness's clock starts after this, so a short time limit does not run out while torch is imported.
        while not READY.exists() and all(process.is_alive() for process in self.processes):
            time.sleep(0.1)

    def test_steps(self):
        dist.init_process_group("gloo", f"file://{self.file_name}", rank=self.rank, world_size=self.world_size)
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4))
        fully_shard(model, mesh=init_device_mesh("cpu", (self.world_size,)))
        is_unlucky = self.rank == 1 and len(RUNS.read_text()) % 2 == 1
        batches = queue.Queue()
        for _ in range(STEPS - is_unlucky):
            batches.put(torch.ones(2, 4))
        for _ in range(STEPS):
            model(next_batch(batches)).sum().backward()
            READY.touch()
        # gloo's thread may still have to free a tensor, and aborts the process if the interpreter has ended by then.
        os._exit(0)
