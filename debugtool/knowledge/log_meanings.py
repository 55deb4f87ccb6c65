"""What the fact in a log excerpt means, and what to do about it, in words."""

from debugtool.knowledge.frameworks import KNOWN, ascend_codes
from debugtool.knowledge.frameworks.facts import Fault
from debugtool.knowledge.words import capitalized, listed, ranks_label, ranks_phrase
from debugtool.model import FaultKind, LogExcerpt, logs

_ERROR_OPENINGS = {
    "exception": "it raised",
    "last_error": "NCCL's last error was:",
    "traceback": "its last traceback ends in",
}
_NCCL_STATES = {"silent": "no longer answers NCCL", "behind": "has launched fewer collectives than the rest"}
_RETRIES_EXCEEDED = 12
_AFTER_A_TIME_OUT = (
    "Look for a rank that did not time out here. If all did, run with NCCL_DEBUG=WARN to see a network fault."
)


def meaning_of_log(log: LogExcerpt) -> str | None:
    """Returns the sentence that stands under the excerpt's lines."""
    if isinstance(log.fact, logs.StoredMeaning):
        return log.meaning
    return f"{capitalized(text)}." if (text := _clause(log)) else None


def clause(log: LogExcerpt) -> str:
    """Returns what the excerpt means, for the middle of a sentence."""
    return _clause(log) or log.source


def _clause(log: LogExcerpt) -> str:
    match fact := log.fact:
        case None:
            return ""
        case logs.StoredMeaning():
            return fact.clause
        case logs.InCollective():
            return f"it {'timed out' if fact.has_timed_out else 'was'} in {collective_name(fact)}"
        case logs.FinishedCollectives(last=None):
            return "it had finished every collective that it started"
        case logs.FinishedCollectives():
            return f"it had finished its collectives up to {fact.last}, and started no other"
        case logs.StuckWatchdog():
            return "its watchdog was itself held up, in the driver or by the GIL, and the monitor ended it"
        case logs.WaitedFor():
            return f"it waited for {listed(list(fact.peers) or ['a peer'])}"
        case logs.FailedWait(peer=None, message=None):
            return "it only waited in vain: the first rank of its group never came to set up the communicator"
        case logs.FailedWait(peer=None, message=str(message)):
            return f"it only waited in vain: {message.rstrip('.')}"
        case logs.FailedWait():
            return f"it lost its peer on {fact.peer}"
        case logs.LoggedError():
            return f"{_ERROR_OPENINGS[fact.kind]} {fact.text.rstrip('.')}"
        case logs.DeviceFault():
            return _fault_clause(fact)
        case logs.FailedAssert():
            place = f"{fact.kernel or 'a kernel'} ({fact.file}:{fact.line})"
            return f"a device-side assert failed in {place}: `{fact.condition}`"
        case logs.GpuCore(kernel=None):
            return "a fault in a kernel, at which the driver wrote a GPU core"
        case logs.GpuCore():
            place = f" ({fact.file}:{fact.line})" if fact.file else ", which was built without `-lineinfo`"
            return f"the GPU core shows {fact.exception or 'a fault'} in kernel {fact.kernel}{place}"
        case logs.FirstEnd():
            return f"it was the first to end, by {fact.signal}, on {fact.host}"
        case logs.NcclStatus():
            subject = f"it waits for {ranks_phrase(log.waits_for)}, which" if log.waits_for else "it"
            return f"{subject} {_NCCL_STATES[fact.state]}"
        case logs.CodedErrors():
            known = {code.name: f"{code.name}: {code.meaning}" for code in ascend_codes.CODES}
            opening = [f"the first error is from {fact.first_module}"] if fact.first_module else []
            return "; ".join([*opening, *(known.get(name, name) for name in fact.codes)])
        case logs.DeviceMemoryError():
            return "its device had an uncorrectable memory error (UCE)"
        case logs.ForcedStop():
            return "it was stopped by force, as all ranks are after one has a UCE"
        case logs.CompletionError():
            reason = ", which means that the other end never acknowledged" * (fact.status == _RETRIES_EXCEEDED)
            return f"a completion error on the link to {fact.peer}, with status {fact.status}{reason}"
        case logs.GraphOperators(held=()):
            return f"the GE graph dumps hold neither {' nor '.join(fact.missing)}"
        case logs.GraphOperators():
            lacking = "".join(f" but no {name}" for name in fact.missing)
            return f"the GE graph dumps hold {' and '.join(fact.held)}{lacking}"


def collective_name(fact: logs.InCollective) -> str:
    """Returns `collective 7 of group 0 (all_reduce)`, or `recv with rank 1`."""
    if fact.peers:
        return f"{fact.operation} with {ranks_label(fact.peers)}"
    name = "an operation" if fact.sequence is None else f"collective {fact.sequence}"
    return f"{name}{f' of group {fact.group}' if fact.group else ''}{f' ({fact.operation})' if fact.operation else ''}"


def _fault(kind: FaultKind) -> Fault:
    return next(fault for fault in KNOWN.faults if fault.kind == kind)


def _fault_clause(fact: logs.DeviceFault) -> str:
    host, peer = fact.host, fact.peer
    if fact.kind == "network":
        ends = f" between {host} and {peer}" if host and peer else f" on the way to {peer}" if peer else ""
        return f"a network fault{ends or (f' on {host}' if host else '')}"
    if fact.kind == "memory":
        return "it ran out of device memory"
    return f"it had {_fault(fact.kind).name}{f', on {host}' if host else ''}"


def advice_on(log: LogExcerpt) -> str | None:
    """Returns the next step that the excerpt calls for, if any."""
    match fact := log.fact:
        case logs.StoredMeaning():
            return log.advice
        case logs.InCollective(has_timed_out=True):
            return _AFTER_A_TIME_OUT
        # A link that only failed because its far end had died has no `fault`.
        case logs.DeviceFault() | logs.FailedAssert() if log.fault:
            return _fault(log.fault).advice
        case logs.GpuCore(kernel=None):
            return f"Open the core in cuda-gdb, with `target cudacore {log.path}`."
        case logs.GpuCore():
            return "Check the sizes and indices of what that kernel is handed."
        case logs.FirstEnd(signal="SIGKILL"):
            return "Look in that host's `dmesg` for the out-of-memory killer."
        case logs.CodedErrors():
            otherwise = ascend_codes.OTHER_MODULE if fact.first_module else None
            return ascend_codes.NEXT_STEPS.get(fact.subject or "", otherwise)
        case logs.DeviceMemoryError():
            return ascend_codes.NEXT_STEPS["hardware"]
        case logs.CompletionError():
            return ascend_codes.CHECK_LINK
        case logs.GraphOperators(has_collectives=False):
            return ascend_codes.WITHOUT_COLLECTIVES
        case logs.GraphOperators(held=(_,), missing=(missing,)):
            return ascend_codes.WITHOUT_OPERATOR.get(missing)
    return None
