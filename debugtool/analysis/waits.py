"""Recognising the call that a thread is blocked in."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from debugtool.analysis.glue import INTERPRETER, glue_kind, in_system_library, in_transport
from debugtool.analysis.names import short_function
from debugtool.model import Frame, Frames, Process, Thread, Wait, WaitKind

COMMUNICATION = frozenset({"collective", "send", "receive", "rendezvous", "finalize", "device"})
DATALOADER = "DataLoader"
SUBPROCESS = "a child process"
FUTURE = "a Future's result"
PYTHON_LOCK = "a lock"
MUTEX = "a mutex"
STOP_SIGNAL = "a stop by signal"
OPENMP_BARRIER = "an OpenMP barrier"
STANDARD_INPUT = "standard input"
_MXNET_ENGINE = "MXNet's engine"


class _Row(NamedTuple):
    kind: WaitKind
    function: re.Pattern[str]
    # The end of a Python file's path; empty for a native function.
    file: str
    # `{}` stands for the function's name.
    call: str


def _rows(*rows: tuple[WaitKind, str, str, str]) -> list[_Row]:
    return [_Row(kind, re.compile(function), file, call) for kind, file, function, call in rows]


_C10D = "torch/distributed/distributed_c10d.py"
_MPI_COLLECTIVES = (
    "Barrier|Bcast|All\\w+|Gatherv?|Scatterv?|Reduce\\w*|Scan|Exscan|Comm_(dup|split|create)\\w*|Win_fence"
)

# The outermost frame that fits names the call, since that is the one which the user wrote.
_FRAMEWORKS = _rows(
    ("rendezvous", _C10D, r"init_process_group|new_group|new_subgroups\w*", "{}"),
    ("finalize", _C10D, r"destroy_process_group", "{}"),
    ("send", _C10D, r"i?send(_object_list)?", "{}"),
    ("receive", _C10D, r"i?recv(_object_list)?", "{}"),
    ("collective", _C10D, r"_?(all_|reduce|broadcast|gather|scatter|barrier|monitored_barrier|batch_isend)\w*", "{}"),
    ("collective", "torch/distributed/_functional_collectives.py", r"wait_tensor", "{}"),
    ("collective", "torch/nn/parallel/distributed.py", r"_sync_(module_)?buffers", "DDP's buffer broadcast"),
    ("collective", "torch/distributed/utils.py", r"_verify_param_shape\w*|_sync_module_states", "DDP's start-up"),
    ("collective", "", r"c10d::Reducer::(rebuild_buckets|sync_bucket_indices)", "DDP's bucket broadcast"),
    ("collective", "", r"c10d::Reducer::finalize_backward", "DDP's gradient all_reduce"),
    ("send", "", r"c10d::\w+::SendWork::wait", "send"),
    ("receive", "", r"c10d::\w+::RecvWork::wait", "recv"),
    ("collective", "", r"c10d::(\w+::)?Work\w*::(wait|synchronize)", "Work.wait"),
    ("rendezvous", "", r"c10d::\w*Store::(wait|get|doWait|doGet|waitForWorkers)", "Store.wait"),
    ("rendezvous", "", r"gloo::.*connectFullMesh", "gloo's connectFullMesh"),
    ("rendezvous", "", r"ncclCommInit\w*|P?MPI_Init\w*", "{}"),
    ("finalize", "", r"P?MPI_Finalize|ompi_mpi_finalize", "MPI_Finalize"),
    ("finalize", "", r"ncclComm(Destroy|Finalize|Abort)", "{}"),
    ("send", "", r"P?MPI_[SBR]?[sS]end|ncclSend", "{}"),
    ("receive", "", r"P?MPI_(M?[rR]ecv|M?[pP]robe|Sendrecv\w*|Wait\w*)|ncclRecv", "{}"),
    ("collective", "", rf"P?MPI_({_MPI_COLLECTIVES})|nccl(All\w+|Broadcast|Reduce\w*|GroupEnd)|Hccl[A-Z]\w+", "{}"),
    ("collective", "", r"ps::(Postoffice::Barrier|Customer::WaitRequest)", "{}"),
    ("join", "", r"mxnet::engine::ThreadedEngine::WaitFor(Var|All)", _MXNET_ENGINE),
    ("device", "", r"(cu|cuda|hip)(Stream|Device|Event|Ctx)Synchronize\w*|aclrtSynchronize\w+", "{}"),
    ("queue", "torch/utils/data/dataloader.py", r"_get_data|_try_get_data", DATALOADER),
    ("join", "", r"torch::autograd::ReadyQueue::pop", "backward"),
    ("join", "", r"GOMP_barrier|gomp_(team_)?barrier_wait\w*|__kmp\w*_barrier", OPENMP_BARRIER),
    ("lock", "", r"GOMP_critical\w*|omp_set_(nest_)?lock|__kmpc_critical", "an OpenMP lock"),
    ("input", "", r"builtin_input\w*|PyOS_Readline", "a prompt"),
    *(("input", f"/{module}.py", r".*", "a prompt") for module in ("pdb", "getpass", "code")),
)
_STANDARD_LIBRARY = _rows(
    ("join", "/subprocess.py", r"wait|_wait|communicate", SUBPROCESS),
    ("join", "multiprocessing/process.py", r"join", SUBPROCESS),
    ("join", "torch/multiprocessing/spawn.py", r"join", SUBPROCESS),
    ("join", "multiprocessing/pool.py", r"get|wait|next|join", "a Pool's result"),
    ("join", "concurrent/futures/_base.py", r"result|wait|as_completed", FUTURE),
    ("join", "/threading.py", r"join|_shutdown", "Thread.join"),
    ("queue", "/queue.py", r"get|put|join", "Queue.{}"),
    ("queue", "multiprocessing/queues.py", r"get|put|join|join_thread", "Queue.{}"),
    ("queue", "multiprocessing/queues.py", r"_finalize_join", "somebody to read what it put in a queue"),
    ("queue", "multiprocessing/connection.py", r"recv|recv_bytes|send|send_bytes|poll|wait", "Connection.{}"),
    ("lock", "multiprocessing/synchronize.py", r"__enter__|wait", "a multiprocessing lock"),
    ("lock", "/threading.py", r"wait|wait_for|acquire", "an event or condition"),
    ("lock", "", r"PyThread_acquire_lock\w*|_PyMutex_Lock\w*|_PyParkingLot_Park", PYTHON_LOCK),
    ("join", "", r"_*pthread_(clock|timed)?join\w*|std::thread::join", "a thread join"),
    ("lock", "", r"_*pthread_(mutex_\w*lock|rwlock_\w+lock)\w*|__lll_lock_wait\w*", MUTEX),
    ("lock", "", r"_*pthread_cond_\w*wait\w*", "a condition variable"),
)
_SYSCALLS: dict[str, Wait] = {
    **dict.fromkeys(("nanosleep", "clock_nanosleep", "pause", "sigsuspend", "sigtimedwait"), Wait("sleep", "sleep")),
    **dict.fromkeys(("wait4", "waitid"), Wait("join", SUBPROCESS)),
    **dict.fromkeys(("flock", "fcntl"), Wait("lock", "a file lock")),
    "futex": Wait("lock", "a futex"),
}
_GIL_TAKERS = re.compile(r"take_gil|PyEval_(RestoreThread|AcquireThread)|PyGILState_Ensure")
_OPENMP_POOL = re.compile(r"lib[gi]?omp")


def unqualified(function: str | None) -> str:
    """From Python 3.11 on, a method's name has its class in front."""
    return (function or "").rpartition(".")[2]


def own_frames(frames: Sequence[Frame]) -> Iterator[Frame]:
    """Without the frames that a forked multiprocessing child still has from its parent."""
    return takewhile(lambda frame: not (frame.function or "").endswith("_bootstrap"), frames)


def user_frame(frames: Sequence[Frame]) -> Frame | None:
    """The innermost line that the user wrote."""
    return next((frame for frame in own_frames(frames) if frame.user), None)


def recognise_waits(process: Process) -> None:
    for thread in process.threads:
        thread.wait = recognise_wait(thread, is_main=thread.tid == process.pid)
        if thread.wait and thread.wait.kind == "gil":
            thread.gil = "waits"
    main = process.main_thread
    if main and main.wait and main.wait.call == _MXNET_ENGINE and process.role == "rank":
        others = (thread.wait for thread in process.threads if thread is not main)
        # An engine with nothing to compute waits for the parameter server, and so for the other workers.
        if all(wait and wait.kind == "idle" for wait in others):
            main.wait = Wait("collective", "a kvstore push or pull")
    # MindSpore's main thread spins until its operator queue is empty, and the queue's thread runs the collective.
    queued = main is not None and _is_in(main, "mindspore::runtime::AsyncRQueue::Wait")
    if main and queued and any(_is_in(thread, "AbstractNode::CollectiveWait") for thread in process.threads):
        main.wait = Wait("collective", "a MindSpore collective")


def _is_in(thread: Thread, function: str) -> bool:
    return any(function in (frame.function or "") for frame in thread.frames[:6])


def recognise_wait(thread: Thread, *, is_main: bool) -> Wait | None:
    if thread.syscall == "stopped":
        return Wait("sleep", STOP_SIGNAL) if is_main else None
    if thread.syscall == "futex" and _waits_for_gil(thread.frames):
        return Wait("gil", "the GIL")
    if thread.loop == "polling" or (thread.loop == "sleeping" and thread.syscall):
        return Wait("poll", "a polling loop")
    head = list(takewhile(lambda frame: frame.kind == "native", thread.frames))
    if head and not thread.syscall and not any(map(in_transport, head)):
        return None
    on_terminal = (thread.syscall_file or "").startswith((STANDARD_INPUT, "/dev/tty", "/dev/pts/"))
    if on_terminal and is_main and thread.syscall not in ("write", "writev"):
        return Wait("input", "a prompt")
    wait = framework_wait(thread.frames)
    has_python = len(head) < len(thread.frames)
    if wait and (is_main or has_python or wait.kind in COMMUNICATION or wait.kind == "lock"):
        return wait
    in_openmp = any(_OPENMP_POOL.search(frame.library or "") for frame in head[:2])
    if thread.syscall and not in_openmp:
        wait = _first_fit(thread.frames, "standard") or _SYSCALLS.get(thread.syscall)
        wait = wait or Wait(
            "io", f"{thread.syscall} on {thread.syscall_file}" if thread.syscall_file else thread.syscall
        )
    elif in_openmp:
        wait = Wait("join", OPENMP_BARRIER)
    else:
        return None
    return Wait("idle", wait.call) if _is_idle(thread, wait, is_main) else wait


def framework_wait(frames: Frames) -> Wait | None:
    wait = _first_fit(frames, "frameworks")
    if (
        wait
        and wait.kind == "collective"
        and any("/distributed/fsdp/" in (frame.file or "") for frame in _below_user(frames))
    ):
        return Wait("collective", f"FSDP's {wait.call}")
    return wait


def _below_user(frames: Frames) -> list[Frame]:
    return list(takewhile(lambda frame: not (frame.user and frame.kind == "python"), frames))


@lru_cache(maxsize=4096)
def _first_fit(frames: Frames, table: str) -> Wait | None:
    inner = _below_user(frames)
    if table == "standard":
        # Only the module that blocks: a worker's loop further out may itself have been started from a join.
        files = [frame.file or "" for frame in inner if frame.kind == "python"]
        known = len(list(takewhile(_is_waiting_module, files)))
        inner = (
            inner[: [at for at, frame in enumerate(inner) if frame.kind == "python"][known]]
            if known < len(files)
            else inner
        )
    for frame in reversed(inner):
        name = short_function(frame.function or "") if frame.kind == "native" else unqualified(frame.function)
        for row in _FRAMEWORKS if table == "frameworks" else _STANDARD_LIBRARY:
            fits_file = (frame.file or "").endswith(row.file) if row.file else frame.kind == "native"
            if fits_file and row.function.fullmatch(name):
                return Wait(row.kind, row.call.format(name.replace("PMPI_", "MPI_")))
    return None


def _is_waiting_module(file: str) -> bool:
    return file.endswith(("/selectors.py", "/popen_fork.py", *(row.file for row in _STANDARD_LIBRARY if row.file)))


def _waits_for_gil(frames: Frames) -> bool:
    """In a stripped interpreter `take_gil` has no name, but it is the only code there that waits on a condition."""
    system = list(takewhile(in_system_library, frames))
    callers = frames[len(system) : len(system) + 2]
    if any(_GIL_TAKERS.match(frame.function or "") for frame in callers):
        return True
    on_condition = any("pthread_cond_timedwait" in (frame.function or "") for frame in system)
    return on_condition and any(frame.function is None and glue_kind(frame) == INTERPRETER for frame in callers[:1])


def _is_idle(thread: Thread, wait: Wait, is_main: bool) -> bool:
    """A pool's thread or process with nothing to do."""
    if thread.blocked_by or wait.call == MUTEX:
        return False
    if not is_main:
        return user_frame(thread.frames) is None
    in_pool = any(
        unqualified(frame.function) in ("_worker_loop", "worker", "_process_worker")
        for frame in _below_user(thread.frames)
    )
    return in_pool and wait.call == "Queue.get"
