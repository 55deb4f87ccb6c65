"""The errors in a job's output: uncaught exceptions, faults of devices and of the network, and torchrun's summary."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from debugtool.knowledge.devices import fault_in
from debugtool.knowledge.errors import meaning_of_text
from debugtool.knowledge.frameworks.facts import Fault
from debugtool.knowledge.frameworks.nccl import PEER_HOST
from debugtool.knowledge.words import headline
from debugtool.lazy_regex import lazy_regex
from debugtool.model import LogExcerpt, Process
from debugtool.model.logs import DeviceFault, FailedWait, FirstEnd, LoggedError
from debugtool.observe.capture.faults import signal_name
from debugtool.observe.logs.output.messages import Message
from debugtool.observe.logs.output.writers import ASKS_FOR_ID, Writers
from debugtool.observe.logs.process_table import LogWriters
from debugtool.observe.logs.sources import LogObservation

SOURCE = "Error"
_EXCEPTION = lazy_regex(r"((?:[A-Za-z_]\w*\.)*[A-Z]\w*(?:Error|Exception)): (.*)")
_FROM_NCCL = lazy_regex(r"NCCL WARN |Last error:|NCCL error|nccl\w+Error: |watchdog thread terminated|hit async error")
_ENDS_THE_WATCHDOG = lazy_regex(
    r"watchdog thread terminated with exception: (CUDA|HIP) error|Aborting process on rank \d+ due to error"
)
_LATE_RANKS = lazy_regex(r"Ranks? ([\d, ]{1,200}) failed to pass monitoredBarrier")
_SUMMARY = lazy_regex(r"host +: (\S+)\s+rank +: (\d{1,7}) \(local_rank: \d+\)\s+exitcode +: (-?\d{1,3}) ")
# The watchdog ends a victim with the one, and the launcher with the other.
_SIGNALS_OF_VICTIMS = (6, 15)
_SHOWN = 3


class _Error(NamedTuple):
    message: Message
    # With the line that NCCL adds to it.
    text: str
    fault: Fault | None
    is_victims: bool
    is_uncaught: bool


def read(messages: Sequence[Message], writers: Writers, table: LogWriters) -> list[LogObservation]:
    first_to_end = next(filter(None, (_launchers_summary(message, writers) for message in messages)), None)
    found: dict[int, tuple[Process, list[_Error]]] = {}
    errors = [error for error in map(_error, messages) if error]
    known = {(error.fault, error.is_victims) for error in errors if writers.rank_of(error.message) is not None}
    for error in errors:
        is_anybodys = writers.rank_of(error.message) is None and not error.message.log.owner
        if is_anybodys and ((error.fault, error.is_victims) in known or not (error.fault or _is_about_ranks(error))):
            continue
        # Where tracebacks have no prefix, the launcher still says which rank was the first to end.
        is_first = is_anybodys and first_to_end and error.fault and error.fault.kind != "network"
        process = first_to_end.process if first_to_end and is_first else writers.process_of(error.message)
        if process and not (table.was_seen(process) and not _is_news(error, process)):
            found.setdefault(id(process), (process, []))[1].append(error)
    results = [LogObservation(process, _excerpt(process, own, writers)) for process, own in found.values()]
    if first_to_end and first_to_end.excerpt.stance and not table.was_seen(first_to_end.process):
        results = [each for each in results if each.process is not first_to_end.process or each.excerpt.fault]
        results += [] if any(each.process is first_to_end.process for each in results) else [first_to_end]
    # A link also fails when the process at its far end dies.
    if any(each.excerpt.stance == "cause" and each.excerpt.fault != "network" for each in results):
        for excerpt in (each.excerpt for each in results if each.excerpt.fault == "network"):
            excerpt.stance, excerpt.fault = "victim", None
    return results


def _error(message: Message) -> _Error | None:
    text = message.text
    if text.rstrip().endswith("Last error:"):
        own = (each.text for each in message.following if each.rank in (None, message.rank) and each.text.strip())
        text = f"{text} {next(own, '')}"
    # A traceback also quotes source lines, such as a test for the words of an error.
    if re.match(r"\s+(?!\s|what\(\))", text) or " retrying" in text:
        return None
    exception, fault = _EXCEPTION.match(text), fault_in(text)
    meaning = meaning_of_text(*exception.groups()) if exception else meaning_of_text("", text)
    is_uncaught = (exception is not None and message.has_torch_prefix) or bool(_ENDS_THE_WATCHDOG.search(text))
    is_victims = fault is None and meaning in ("peer", "timeout")
    if "CCL(SeqNum=" in text or meaning in ("child", "interrupt", "quit"):
        return None
    is_last_error = "Last error: " in text and "Unknown NCCL Error" not in text
    if fault or is_uncaught or is_last_error or (is_victims and (exception or _FROM_NCCL.search(text))):
        return _Error(message, text, fault, is_victims, is_uncaught or is_last_error)
    return None


def _is_about_ranks(error: _Error) -> bool:
    return error.is_victims or "Last error: " in error.text


def _is_news(error: _Error, process: Process) -> bool:
    """Returns whether the error adds to what dbgrun saw of the process itself: a network fault, or a fault that the
    program went on from.
    """
    return error.fault is not None and (error.fault.kind == "network" or process.failure is None)


def _deciding(errors: list[_Error]) -> _Error:
    """Returns the error that best explains a process's end.

    A fault explains the errors around it. Otherwise the first decides, since clean-up that fails comes later.
    """
    faults = [error for error in errors if error.fault]
    # A program may catch the want of memory, and die of something else.
    fatal = [error for error in faults if error.is_uncaught or (error.fault and error.fault.kind != "memory")]
    told = [error for error in errors if "Last error: " in error.text]
    own = [error for error in errors if error.is_uncaught and not error.is_victims]
    return (fatal or told or (faults if not own else []) or [each for each in errors if not each.fault] or errors)[0]


def _excerpt(process: Process, errors: list[_Error], writers: Writers) -> LogExcerpt:
    error = _deciding(errors)
    said = error.text.partition("Last error: ")[2]
    lines = [error.message.line.rstrip() + (f" {said}" if said and said not in error.message.line else "")]
    lines += [each.message.line for each in errors if each.text != error.text and "Last error:" not in each.text]
    excerpt = LogExcerpt(SOURCE, error.message.log.shown_path, [*dict.fromkeys(lines)][:_SHOWN])
    excerpt.stance = "victim" if error.is_victims else "cause"
    peers = (found[1] for each in (error, *errors) if (found := re.search(PEER_HOST, each.text)))
    peer = next(map(writers.name_of, peers), None)
    host = next(filter(None, (writers.host_of(each.message, process) for each in (error, *errors))), None)
    excerpt.named_hosts = [name for name in (host, peer) if name and not re.fullmatch(r"[\d.]+|.*:.*", name)]
    if fault := error.fault:
        is_network, excerpt.fault = fault.kind == "network", fault.kind
        is_of_host = is_network or fault.kind == "hardware"
        excerpt.fact = DeviceFault(fault.kind, host if is_of_host else None, peer if is_network else None)
    elif error.is_victims:
        excerpt.fact = FailedWait(peer, None if peer or ASKS_FOR_ID.search(error.text) else _message_in(error.text))
        excerpt.waits_for = [rank for rank in _awaited(error.text, process) if rank != process.rank]
    elif said:
        excerpt.fact = LoggedError("last_error", headline(said))
    else:
        excerpt.fact = LoggedError("exception", headline(error.text.split("with exception: ")[-1]))
    return excerpt


def _message_in(text: str) -> str:
    exception = _EXCEPTION.match(text)
    return headline(re.sub(r"^\[[^\]]*\] ", "", exception[2]) if exception else text.rpartition("WARN ")[2])


def _awaited(text: str, process: Process) -> list[int]:
    if late := _LATE_RANKS.search(text):
        return [int(rank) for rank in re.findall(r"\d{1,7}", late[1])]
    # `[0]` is the first rank of the group. For a send or receive, whose key is a pair, it is one of that pair.
    asker = ASKS_FOR_ID.search(text)
    return [0] if asker and int(asker[1]) == process.rank and not re.search(r"key '\d+:\d+'", text) else []


def _launchers_summary(message: Message, writers: Writers) -> LogObservation | None:
    """Returns the rank that torchrun saw end first. It is a cause only if a signal from elsewhere ended it."""
    found = message.following and _SUMMARY.search("\n".join(each.text for each in message.following))
    process = found and writers.process_of(message, int(found[2]))
    if not (found and process):
        return None
    writers.learn_host(int(found[2]), found[1])
    excerpt = LogExcerpt(SOURCE, message.log.shown_path, [each.line for each in (message, *message.following[:5])])
    excerpt.named_hosts, number = [found[1]], -int(found[3])
    if number > 0 and number not in _SIGNALS_OF_VICTIMS:
        excerpt.stance, excerpt.fact = "cause", FirstEnd(signal_name(number), found[1])
    return LogObservation(process, excerpt)
