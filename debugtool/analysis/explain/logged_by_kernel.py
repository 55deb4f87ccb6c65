"""The kernel logged what brought the culprit down: a want of memory, a broken memory module, or a failing disk."""

from debugtool.diagnosis.explanation import Culprit, Explanation, Precedence
from debugtool.knowledge.devices import texts_of
from debugtool.knowledge.hosts import HostIndex, kernel_events
from debugtool.lazy_regex import lazy_regex
from debugtool.model import CauseClass
from debugtool.model.hosts import KernelEvent

# EIO, EROFS (a file system turns read-only after an error), ESTALE and EUCLEAN.
_STORAGE_ERROR = lazy_regex(r"\[Errno (5|30|116|117)\]|Input/output error")


def explain(culprit: Culprit) -> Explanation | None:
    """Returns an explanation if a line of that time fits the failure. Other jobs of the host leave lines too."""
    if culprit.failed is None:
        return None
    process, failure = culprit.failed.process, culprit.failed.failure
    state, host = HostIndex(culprit.run.hosts).state_around(process), process.host
    if failure.signal == "SIGKILL" and not (failure.out_of_memory or failure.sender):
        kills = [event for event in kernel_events(state, "out_of_memory") if event.pid == process.pid]
        step = f"see what else uses the memory of {host}, or have the job hold less at a time"
        return _explanation(kills, "resource", f"the kernel of {host} killed it for want of memory", step)
    if failure.trap and failure.trap.kind == "memory_error":
        step = f"restart the job without {host}, and have its memory tested"
        return _explanation(kernel_events(state, "memory_error"), "host", f"the memory of {host} is faulty", step, host)
    if any(map(_STORAGE_ERROR.search, texts_of(failure))) or (failure.trap and failure.trap.kind == "unbacked"):
        disk = f"a disk of {host} is failing", f"restart the job without {host}, and have that disk checked", host
        server = "a file server has stopped answering", f"check that server, and the way to it from {host}"
        by_disk = _explanation(kernel_events(state, "io_error"), "storage", *disk)
        return by_disk or _explanation(kernel_events(state, "file_server"), "storage", *server)
    return None


def _explanation(
    events: list[KernelEvent], cause: CauseClass, sentence: str, step: str, *suspects: str
) -> Explanation | None:
    if not events:
        return None
    return Explanation(
        cause=cause,
        sentence=sentence,
        evidence=(f"the kernel logged: {events[-1].text}",),
        next_step=step,
        suspect_hosts=suspects,
        is_inferred=True,
        precedence=Precedence.UNDERLYING,
    )
