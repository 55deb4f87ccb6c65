"""What `nvidia-smi` says of the health of this host's GPUs."""

import re
import shutil
import subprocess
from contextlib import suppress

from debugtool.lazy_regex import lazy_regex
from debugtool.model.hosts import Gpu, HostState
from debugtool.target.linux import own_children

PROGRAM, DRIVER = "nvidia-smi", "libcuda.so"
_FIELDS = "index,pci.bus_id,ecc.errors.uncorrected.volatile.total"
# Older drivers do not know it, and refuse the whole query.
_NEWER_FIELD = "remapped_rows.failure"
_PATIENCE = 4.0
_DEVICE = r"([\da-fA-F]{4}:[\da-fA-F]{2}:[\da-fA-F]{2})\.\d"
_ROW = lazy_regex(rf"^(\d{{1,4}}), (?:0000)?{_DEVICE}, (.*)", re.MULTILINE)
_NO_HANDLE = lazy_regex(rf"Unable to determine the device handle for GPU ?(?:(\d{{1,3}}): )?(?:{_DEVICE})?")


def add_gpus(state: HostState) -> None:
    """Adds nothing where the program is not installed."""
    if program := shutil.which(PROGRAM):
        try:
            text = _query(program, f"{_FIELDS},{_NEWER_FIELD}")
            state.gpus = gpus_in(_query(program, _FIELDS) if "not a valid field" in text else text)
        except subprocess.TimeoutExpired:
            state.unanswered.append(PROGRAM)


def _query(program: str, fields: str) -> str:
    command = [program, f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    with suppress(OSError):
        done = own_children.run_briefly(command, _PATIENCE)
        return f"{done.stdout}\n{done.stderr}"
    return ""


def gpus_in(text: str) -> list[Gpu]:
    gpus = []
    for index, device, rest in _ROW.findall(text):
        errors, _, remapping = rest.strip().partition(", ")
        is_lost = "GPU is lost" in rest or "requires reset" in rest
        count = int(errors) if re.fullmatch(r"[0-9]{1,18}", errors) else 0
        gpus.append(Gpu(device.lower(), int(index), is_lost, count, remapping in ("Yes", "1")))
    lost = _NO_HANDLE.findall(text)
    return gpus + [Gpu(device.lower() or None, int(index) if index else None, True) for index, device in lost]
