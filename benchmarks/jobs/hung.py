"""Every rank but the first waits in a collective."""

import os
import threading

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
dist.barrier()
os.write(1, b"%d\n" % os.getpid())
if dist.get_rank() == 0:
    threading.Event().wait()
dist.all_reduce(torch.ones(4))
