"""Makes torch throw a C++ exception N times, and catches each."""

import contextlib
import sys
import time

import torch

count, tensor = int(sys.argv[1]), torch.ones(3)
started = time.perf_counter()
for _ in range(count):
    with contextlib.suppress(RuntimeError):
        tensor.view(2)
print("each", (time.perf_counter() - started) / count)
