"""Lines of a job's logs, and the facts that they state."""

from typing import Literal

from msgspec import Struct

from debugtool.model.collectives import Collective

FaultKind = Literal["assert", "access", "kernel", "memory", "hardware", "network"]


class _Fact(Struct, frozen=True, omit_defaults=True, tag=True):
    """Ranks whose logs state equal facts count as having failed alike, so a fact has no incidental fields."""


class InCollective(_Fact, frozen=True):
    """The rank was in a collective that had not finished."""

    # Its number in its group. None for a send or receive, and where the log gives none.
    sequence: int | None = None
    # The name of its process group.
    group: str | None = None
    # Such as `all_reduce`.
    operation: str | None = None
    # For a send or receive: the ranks at the other end.
    peers: tuple[int, ...] = ()
    # The watchdog had given up on it.
    has_timed_out: bool = False


class FinishedCollectives(_Fact, frozen=True):
    """The rank had finished every collective that it started."""

    # The number of the last one.
    last: int | None = None


class StuckWatchdog(_Fact, frozen=True):
    """torch's monitor ended the rank because its watchdog had stopped."""


class WaitedFor(_Fact, frozen=True):
    """The rank's device waited in vain."""

    # The names of the ranks, or of the devices where no rank is known.
    peers: tuple[str, ...]


class FailedWait(_Fact, frozen=True):
    """The rank failed of a time-out or of a lost peer."""

    # The host of the peer that was lost.
    peer: str | None = None
    # Where no peer is named: the error's message. None if the rank waited for the id of its communicator.
    message: str | None = None


class LoggedError(_Fact, frozen=True):
    """An error that is the rank's own, and no known fault."""

    # An uncaught exception, NCCL's `Last error`, or the end of the last traceback in a worker's output.
    kind: Literal["exception", "last_error", "traceback"]
    # Its first line.
    text: str


class DeviceFault(_Fact, frozen=True):
    """A fault of the rank's device or of the network."""

    # Which kind of fault.
    kind: FaultKind
    # For one of the hardware or the network: the rank's host.
    host: str | None = None
    # For one of the network: the host at the other end.
    peer: str | None = None


class FailedAssert(_Fact, frozen=True):
    """A kernel has printed that one of its asserts failed."""

    # The kernel's short name.
    kernel: str | None
    # The name of the source file.
    file: str
    # The line in that file.
    line: int
    # The assert's expression.
    condition: str


class GpuCore(_Fact, frozen=True):
    """The driver has written a GPU core. One that could not be read has no kernel."""

    # The kernel's short name.
    kernel: str | None = None
    # CUDA's name for the fault.
    exception: str | None = None
    # The name of the source file, if the kernel was built with `-lineinfo`.
    file: str | None = None
    # The line in that file.
    line: int | None = None


class FirstEnd(_Fact, frozen=True):
    """The launcher saw the rank end first, of a signal that neither it nor a watchdog had sent."""

    # The signal's name.
    signal: str
    # The rank's host.
    host: str


class NcclStatus(_Fact, frozen=True):
    """What NCCL's RAS says of this rank, or of the ranks that the excerpt `waits_for`."""

    # They no longer answer, or have launched fewer collectives than the rest.
    state: Literal["silent", "behind"]


class CodedErrors(_Fact, frozen=True):
    """Errors of CANN's."""

    # The codes that dbgrun knows among them, such as `EI0002`, oldest first.
    codes: tuple[str, ...]
    # The module that logged the first error. None for the report that comes with an exception.
    first_module: str | None = None
    # The part of CANN or of the device that they are about.
    subject: str | None = None


class DeviceMemoryError(_Fact, frozen=True):
    """The rank's device has had an uncorrectable memory error (UCE)."""


class ForcedStop(_Fact, frozen=True):
    """The rank was stopped because another one has had a UCE."""


class CompletionError(_Fact, frozen=True):
    """A transfer to another device has ended with an error."""

    # That device's host and number, or else its address.
    peer: str
    # As in `enum ibv_wc_status`.
    status: int


class GraphOperators(_Fact, frozen=True):
    """Which of the operators that data-parallel training needs are in GE's dumped graphs."""

    # Those that are.
    held: tuple[str, ...]
    # Those that are not.
    missing: tuple[str, ...]
    # The graphs have any of HCCL's operators.
    has_collectives: bool


class StoredMeaning(_Fact, frozen=True):
    """All that an earlier release has stored of a fact."""

    # Its `meaning`, for the middle of a sentence.
    clause: str


LogFact = (
    InCollective
    | FinishedCollectives
    | StuckWatchdog
    | WaitedFor
    | FailedWait
    | LoggedError
    | DeviceFault
    | FailedAssert
    | GpuCore
    | FirstEnd
    | NcclStatus
    | CodedErrors
    | DeviceMemoryError
    | ForcedStop
    | CompletionError
    | GraphOperators
    | StoredMeaning
)


class LogExcerpt(Struct, omit_defaults=True):
    """Lines of a log that belong beside a process's backtrace."""

    # The kind of log, such as `GPU core`.
    source: str
    # The file that the lines are from.
    path: str
    # The lines themselves.
    lines: list[str]
    # What `fact` means, in words. It is worded anew whenever the run is read, and so is `advice`.
    meaning: str | None = None
    # What to do about it.
    advice: str | None = None
    # What the lines say of this process: it failed by itself, or because of another.
    stance: Literal["cause", "victim"] | None = None
    # The ranks that the lines say this process waited for.
    waits_for: list[int] = []
    # When they were logged, in seconds since 1970.
    time: float | None = None
    # The fault of a device or of the network that the lines tell of.
    fault: FaultKind | None = None
    # The hosts that the lines and `fact` name, so that a shared report can mask them.
    named_hosts: list[str] = []
    # What the lines record of the rank's collectives, unless the process's own `collectives` are from them.
    collectives: list[Collective] = []
    # For such a record: the logs are cut short or partly unreadable, so a rank may have waited and left no record.
    may_lack_ranks: bool = False
    # What the lines state. None where they are only shown.
    fact: LogFact | None = None
