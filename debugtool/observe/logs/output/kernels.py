"""What a kernel prints when one of its asserts fails. The driver writes that line, so torch's prefix is not on it."""

import re
from collections.abc import Iterator, Sequence

from debugtool.knowledge.devices import IN_A_KERNEL, fault_in, texts_of
from debugtool.knowledge.frameworks.cuda import KERNEL_MESSAGE
from debugtool.knowledge.names import base_name, short_function
from debugtool.lazy_regex import lazy_regex
from debugtool.model import LogExcerpt, Process
from debugtool.model.logs import FailedAssert, LogFact
from debugtool.observe.logs.output.messages import Message
from debugtool.observe.logs.output.writers import Writers
from debugtool.observe.logs.process_table import LogWriters
from debugtool.observe.logs.sources import LogObservation

_ASSERT = lazy_regex(
    r"(?P<file>[^\s:\0]{1,500}):(?P<line>\d{1,9}): (?P<kernel>[^\n\0]{0,2000}?): "
    r"block: \[[\d,]+\], thread: \[[\d,]+\] Assertion `(?P<condition>[^\n\0]{1,1000}?)` failed"
)


def assert_excerpt(text: str, path: str) -> LogExcerpt | None:
    found = _ASSERT.search(text)
    if found is None:
        return None
    kernel = short_function(found["kernel"]) or None
    fact = FailedAssert(kernel, base_name(found["file"]), int(found["line"]), found["condition"])
    return LogExcerpt(KERNEL_MESSAGE, path, [found[0]], stance="cause", fault="assert", fact=fact)


def read(
    messages: Sequence[Message], raised: Sequence[LogObservation], writers: Writers, table: LogWriters
) -> Iterator[LogObservation]:
    # Each thread of the kernel prints the same line.
    by_rank: dict[int | None, dict[LogFact | None, tuple[Message, LogExcerpt]]] = {}
    for message in messages:
        if "Assertion `" in message.text and (excerpt := assert_excerpt(message.text, message.log.shown_path)):
            by_rank.setdefault(writers.rank_of(message), {}).setdefault(excerpt.fact, (message, excerpt))
    unclaimed = list(by_rank.pop(None, {}).values())
    for (message, excerpt), *_ in (own.values() for own in by_rank.values()):
        if process := writers.process_of(message):
            yield LogObservation(process, excerpt)
    if not unclaimed:
        return
    message, excerpt = unclaimed[0]
    told = [observation.process for observation in raised if observation.excerpt.fault == "assert"]
    told += filter(_failed_on_its_device, table.run.processes)
    if not told and not by_rank:
        told = [observation.process for observation in raised if "CUDA error" in observation.excerpt.lines[0]]
        told = told or [*filter(None, [writers.process_of(message)])]
    told = [process for process in told if process.rank is None or process.rank not in by_rank]
    if len(told) > 1 and len(unclaimed) > 1:
        table.note(
            f"kernels printed {len(unclaimed)} different asserts, and the output does not say which rank's is which"
        )
    else:
        yield from (LogObservation(process, excerpt) for process in told)


def _failed_on_its_device(process: Process) -> bool:
    """Returns whether the process's failure may come from a device-side assert.

    After an assert, the next call may only say that cuBLAS or cuDNN failed.
    """
    texts = [*texts_of(process.failure)] if process.failure else []
    faults = [fault for fault in map(fault_in, texts) if fault]
    if faults:
        return faults[0].kind in IN_A_KERNEL and faults[0].kind != "access"
    return any(re.search(r"CUBLAS_STATUS_|CUDNN_STATUS_", text) for text in texts)
