"""For two seconds, makes torch throw a C++ exception, with the given pause after each."""

import contextlib
import sys
import time

import torch

tensor, end = torch.ones(3), time.monotonic() + 2
print("ready", flush=True)
while time.monotonic() < end:
    with contextlib.suppress(RuntimeError):
        tensor.view(2)
    time.sleep(float(sys.argv[1]))
