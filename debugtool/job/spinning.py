"""A tight loop of collectives looks just like one that never returns. A breakpoint tells them apart."""

from collections.abc import Callable

from debugtool.analysis.findings import Progress
from debugtool.analysis.glue import in_transport
from debugtool.analysis.waits import communicates
from debugtool.capture.gdb import GdbError
from debugtool.capture.snapshot import Snapshot
from debugtool.job.process import JobProcess
from debugtool.job.table import ProcessTable
from debugtool.model import Frame
from debugtool.symbols.unwind import Unwinder


def confirm_spinners(
    progress: Progress, table: ProcessTable, borrow_gdb: Callable[[JobProcess], None], wait: Callable[[], None]
) -> Progress:
    """`wait` returns when the job has moved, or has had time to. A thread that returns counts as progress."""
    spinners = [
        (actor, process, thread.tid)
        for actor in progress.awaited
        if (process := table.get(actor.process.pid))
        and (thread := actor.thread)
        and communicates(thread)
        and thread.motion == "spinning"
        and thread.tid
    ]
    if writer := next((actor for actor, process, _ in spinners if process.transfers.is_under_way()), None):
        return Progress("undecided", "spin_unchecked", writer)
    borrowed = {process for _, process, _ in spinners if not process.is_traced}
    try:
        for process in borrowed:
            borrow_gdb(process)
        for actor, process, tid in spinners:
            if not _watch_return(process, tid):
                return Progress("undecided", "spin_unchecked", actor)
        if spinners:
            wait()
        return progress
    finally:
        for _, process, _ in spinners:
            if process.tracer:
                process.tracer.stop_watching_returns()
                if process in borrowed:
                    process.tracer.detach()


def _watch_return(process: JobProcess, tid: int) -> bool:
    address = process.snapshot and _return_address(process.snapshot, tid)
    if not (address and process.tracer and process.is_traced):
        return False
    try:
        process.tracer.watch_return(address)
    except (GdbError, OSError):
        return False
    process.activity.note_pause()
    return True


def _return_address(snapshot: Snapshot, tid: int) -> int | None:
    """Where the thread comes back from the call that it spins in."""
    thread = next(thread for thread in snapshot.threads if thread.tid == tid)
    calls = Unwinder().unwind(thread, snapshot.code).calls
    depth = next(
        (depth for depth, call in enumerate(calls) if call.code and call.code.elf and call.code.elf.is_interpreter),
        len(calls),
    )
    paths = [call.code.path if call.code else "" for call in calls[:depth]]
    # A loop in the user's own native code never comes back to Python, but does come back from MPI.
    transport = [depth for depth, path in enumerate(paths) if in_transport(Frame("native", None, None, None, path))]
    caller = transport[-1] + 1 if transport else depth
    return calls[caller].address + 1 if 0 < caller < len(calls) else None
