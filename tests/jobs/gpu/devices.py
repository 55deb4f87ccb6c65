"""A GPU for each rank, or one for all."""

import os

import torch


def choose_device():
    if torch.cuda.device_count() >= int(os.environ["WORLD_SIZE"]):
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    else:
        # NCCL lets ranks share a GPU only if it takes them to be on different hosts.
        os.environ.update(NCCL_HOSTID=f"rank{os.environ['RANK']}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
