"""A kernel reads from an address that is not mapped."""

import torch

read_far = torch.cuda.jiterator._create_jit_fn("template <typename T> T read_far(T x) { return *(volatile T *)8; }")
rows = read_far(torch.ones(4, device="cuda"))
torch.cuda.synchronize()
