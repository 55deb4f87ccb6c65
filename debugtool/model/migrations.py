"""Bringing a run that an earlier release stored up to today's model, as it is read.

Those releases stored a failure's origin, and what a log states, only as sentences. This is the one place that parses
them. The patterns are what those releases wrote, so they stay as they are when the report's wording changes.
"""

import re

from debugtool.model import Failure, Process, Run, SignalSender, Trap, TrapKind
from debugtool.model.logs import StoredMeaning

_FIXED_TRAPS = {
    "stack overflow": Trap("unmapped", is_near_stack_pointer=True),
    "wild pointer or misaligned vector access (the processor gives no address)": Trap("no_address"),
    "misaligned address": Trap("misaligned"),
    "hardware memory error": Trap("memory_error"),
    "illegal instruction: a compiler's trap, or code built for a newer processor": Trap("illegal_instruction"),
    "integer division by zero, or of the smallest integer by -1": Trap("integer_division"),
    "integer overflow": Trap("integer_overflow"),
    "floating-point division by zero": Trap("float_division"),
    "floating-point overflow": Trap("float_overflow"),
    "invalid floating-point operation": Trap("float_invalid"),
}
_FIXED_SENDERS = {
    "raised by the process itself": SignalSender("itself"),
    "sent from outside the job": SignalSender("outside"),
    "from the terminal": SignalSender("terminal"),
    "raised again by its handler, so the core does not have its first cause": SignalSender("handler"),
    "sender unknown (its control group counted no OOM kill)": SignalSender("unknown"),
    "sender unknown (its control group counted no OOM kill at the time)": SignalSender("unknown"),
}
_PROTECTIONS: dict[str | None, TrapKind] = {
    None: "mapped",
    "read-only": "read_only",
    "not executable": "not_executable",
    "inaccessible": "inaccessible",
}
_ADDRESS = "address (?P<address>0x[0-9a-f]{1,16})"
_NULL_POINTER = rf"(?P<call>call through a )?null pointer \({_ADDRESS}\)"
_UNMAPPED = rf"{_ADDRESS} is not mapped"
_UNBACKED = rf"{_ADDRESS} is at byte (?P<offset>\d[\d,]{{0,24}}) of (?P<file>.*): (?:/dev/shm is full|the file was).*"
_MAPPED = rf"{_ADDRESS} is in (?P<file>.*?)(?:, which is (?P<protection>read-only|not executable|inaccessible) there)?"
_SENT = r"sent by pid (?P<pid>\d{1,10})(?: \((?P<name>.*)\))?"


def migrate(run: Run) -> Run:
    """Returns the same run, with the facts that its release did not store filled in from what it did store."""
    for failure in run.failures():
        if failure.detail and not (failure.trap or failure.sent_by or failure.message):
            _parse_detail(failure, failure.detail)
    for process in (*run.processes, *run.programs):
        if process.failure and process.failure.prompted is None:
            process.failure.prompted = _was_prompted(process, process.failure)
        for log in process.logs:
            if log.meaning and log.fact is None:
                log.fact = StoredMeaning(_as_clause(log.meaning))
    return run


def _as_clause(meaning: str) -> str:
    text = meaning.rstrip(".").replace(". E", "; E")
    return text if text[1:2].isupper() else text[:1].lower() + text[1:]


def _parse_detail(failure: Failure, detail: str) -> None:
    if failure.kind == "killed" and detail.startswith("out of memory"):
        failure.out_of_memory = True
        return
    # Without a signal it is the program's own text, and `sys.exit("stack overflow")` is no fault.
    if failure.signal or failure.kind == "killed":
        failure.trap, failure.sent_by = _parse_trap(detail), _parse_sender(detail)
    if not (failure.trap or failure.sent_by):
        failure.message = detail


def _parse_sender(detail: str) -> SignalSender | None:
    if match := re.fullmatch(_SENT, detail):
        return SignalSender("process", int(match["pid"]), match["name"])
    return _FIXED_SENDERS.get(detail)


def _parse_trap(detail: str) -> Trap | None:
    if match := re.fullmatch(_NULL_POINTER, detail):
        return Trap("unmapped", int(match["address"], 16), is_instruction_fetch=bool(match["call"]))
    if match := re.fullmatch(_UNMAPPED, detail):
        return Trap("unmapped", int(match["address"], 16))
    if match := re.fullmatch(_UNBACKED, detail):
        offset = int(match["offset"].replace(",", ""))
        return Trap("unbacked", int(match["address"], 16), file=_file(match), offset=offset)
    if match := re.fullmatch(_MAPPED, detail):
        return Trap(_PROTECTIONS[match["protection"]], int(match["address"], 16), file=_file(match))
    return _FIXED_TRAPS.get(detail)


def _file(match: re.Match[str]) -> str | None:
    return None if match["file"] == "anonymous memory" else match["file"]


def _was_prompted(process: Process, failure: Failure) -> bool:
    """Returns whether the process had been told to end. dbgrun 0.1 stored only that its failure was a consequence."""
    from debugtool.knowledge.errors import meaning_of

    is_explained = meaning_of(process) not in (None, "interrupt") or process.role == "launcher"
    return failure.consequence and (failure.kind == "killed" or not is_explained)
