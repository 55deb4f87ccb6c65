"""The versions, the host and the environment variables that a bug report needs."""

import getpass
import os
import platform
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial

from debugtool.bounded import bounded
from debugtool.knowledge.libraries import is_platform
from debugtool.knowledge.threads import stacks_of
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Frame, Host, Process
from debugtool.observe.capture.machine import driver_version
from debugtool.observe.capture.observed import ObservedProcess
from debugtool.target.linux import procfs
from debugtool.target.packages import package_of, site_folder_of
from debugtool.version import VERSION

_LIBRARIES = {"MPI": r"libmpi(?:ch)?\.so\.[\d.]+", "NCCL": r"libnccl\.so\.[\d.]+", "CUDA": r"libcudart\.so\.[\d.]+"}
# Only variables that are known to hold no secret.
_HARMLESS = lazy_regex(
    r"(OMP|MKL|OPENBLAS)_NUM_THREADS|(CUDA|HIP|ROCR|ASCEND_RT)_VISIBLE_DEVICES|CUDA_LAUNCH_BLOCKING"
    r"|PYTORCH_(CUDA_)?ALLOC_CONF|TORCH_(DISTRIBUTED_DEBUG|CPP_LOG_LEVEL|SHOW_CPP_STACKTRACES|FR_BUFFER_SIZE)"
    r"|TORCH_NCCL_(ASYNC_ERROR_HANDLING|BLOCKING_WAIT|DUMP_ON_TIMEOUT|TRACE_BUFFER_SIZE)|(GLOO|NCCL)_SOCKET_IFNAME"
    r"|NCCL_(DEBUG|DEBUG_SUBSYS|ALGO|PROTO|NET|(P2P|IB|SHM)_DISABLE|IB_HCA|IB_TIMEOUT)|HCCL_(CONNECT|EXEC)_TIMEOUT"
    r"|(LOCAL_)?WORLD_SIZE|OMPI_COMM_WORLD_SIZE|SLURM_(NTASKS|NNODES)|TORCHELASTIC_(RESTART_COUNT|MAX_RESTARTS)"
    r"|MXNET_ENGINE_TYPE|DMLC_NUM_(WORKER|SERVER)|MS_WORKER_NUM|PYTHON(HASHSEED|MALLOC|FAULTHANDLER)"
)
_OF_A_LIBRARY = lazy_regex(
    r"(NCCL|RCCL|HCCL|GLOO|UCX|TORCH|TORCHINDUCTOR|TORCHDYNAMO|PYTORCH|CUDA|CUBLAS|CUDNN|TRITON|XLA|JAX|OMP|MKL|VLLM|SGLANG)"
    r"_[A-Z0-9_]+|LOCAL_RANK"
)
_MAY_BE_PRIVATE = lazy_regex(r"KEY|TOKEN|SECRET|PASS|AUTH|CRED|ADDR|HOST|SERVER|ENDPOINT|UR[IL]|USER|_ID$|_IP$")
# Numbers and short words, as in `1`, `FLASH_ATTN` or `expandable_segments:True`, and nothing as long as a token.
_SWITCH_VALUE = lazy_regex(r"(?!.*[A-Za-z0-9]{16})[\w,:=^+ -]{0,80}")
_PATIENCE = 10.0


def this_host() -> Host:
    user = None
    with suppress(KeyError, OSError):  # a container's user may have no name
        user = getpass.getuser()
    return Host(platform.node(), user, procfs.printable(os.path.expanduser("~")))


def harmless_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: procfs.printable(value) for name, value in sorted(environment.items()) if _HARMLESS.fullmatch(name)}


def relevant_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the harmless ones, and the other switches of the libraries that issue templates ask about."""
    switches = {
        name: procfs.printable(value)
        for name, value in environment.items()
        if _OF_A_LIBRARY.fullmatch(name) and not _MAY_BE_PRIVATE.search(name) and _SWITCH_VALUE.fullmatch(value)
    }
    return dict(sorted((switches | harmless_variables(environment)).items()))


def versions(subjects: Iterable[ObservedProcess], processes: Iterable[Process]) -> dict[str, str]:
    """Returns the job's versions by name.

    They are read from the folders that its files came from, since the job may live in another environment.
    """
    found: dict[str, str] = {}
    paths: set[str] = set()
    for subject in subjects:
        if subject.python_version:
            found.setdefault("Python", subject.python_version)
        paths.update(region.path for region in (subject.snapshot.code.regions if subject.snapshot else ()))
    return versions_from(paths, processes, found)


def versions_from(loaded: Collection[str], processes: Iterable[Process], known: Mapping[str, str]) -> dict[str, str]:
    """Returns the versions of the system, and of each package that has a frame on a stack or a loaded library."""
    found = dict(known)
    for path in sorted(loaded):
        name = os.path.basename(path)
        if match := re.match(r"(?:lib)?python(\d\.\d+)", name):
            found.setdefault("Python", match[1])
        if match := re.fullmatch(r"libcuda\.so\.(\d+\.[\d.]+)", name):
            found["NVIDIA driver"] = match[1]
        found |= {label: name for label, pattern in _LIBRARIES.items() if re.fullmatch(pattern, name)}
    frames = {frame for stack in {stack for process in processes for stack in stacks_of(process)} for frame in stack}
    with suppress(OSError):
        found = bounded(partial(_packages, loaded, frames), place="versions", patience=_PATIENCE) | found
    found = dict(sorted(found.items(), key=lambda item: (item[0] != "Python", item[0].lower())))
    system = f"Linux {platform.release()} {platform.machine()}"
    with suppress(OSError):
        system = f"{platform.freedesktop_os_release()['PRETTY_NAME']}, {system}"
    with suppress(OSError, ValueError):
        found["glibc"] = (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ")
    if driver := driver_version():
        found["NVIDIA driver"] = driver
    return found | {"OS": system, "dbgrun": VERSION}


def _packages(loaded: Collection[str], frames: Collection[Frame]) -> dict[str, str]:
    """Returns the version of each package that has one of these libraries or frames.

    The system's and conda's records are long, so they are searched only for the libraries on a stack.
    """
    sources = {frame.file for frame in frames if frame.kind == "python" and frame.file}
    installed = (path for path in (*sources, *loaded) if "-packages/" in path or site_folder_of(path))
    on_stack = (frame.library for frame in frames if frame.library and not is_platform(frame.library))
    paths = sorted(path for path in {*installed, *on_stack} if path.startswith("/"))
    return dict(filter(None, map(package_of, paths)))
