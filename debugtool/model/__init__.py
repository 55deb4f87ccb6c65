"""What dbgrun knows about a run. `Run` is the root, and every report is a view of it.

| Module | Has |
|---|---|
| `processes`, `threads`, `stacks` | A process, its threads and their frames |
| `failures`, `native`, `memory_check` | How a process went wrong, and what lay around that |
| `tasks`, `collectives`, `samples`, `resources` | Its asyncio tasks, collectives, samples over time and limits |
| `hosts`, `surroundings`, `history` | Where the job ran |
| `verdict` | The conclusions |
| `store`, `migrations`, `entries`, `schema` | The stored format |

All but the verdict are observations, with a few exceptions that the JSON report has beside what they are about. They
are each thread's `wait`, each process's `job` and `attempt`, the `focus` of processes and tasks, a failure's `detail`,
`label`, `consequence` and `recovered`, an injection's `recovered`, and which test's failure a runner shows.
`debugtool.judge` draws those anew too.

The structs hold no cycles, so those of which a run has many are declared with `gc=False`, which makes them smaller.
"""

from collections.abc import Iterator
from typing import Final, Literal

from msgspec import Struct, field

from debugtool.model.collectives import CallHistory, Collective, ProcessGroup, RecordedCall
from debugtool.model.failures import (
    CaughtThrows,
    DebuggerEnd,
    ErrorSubject,
    Failure,
    FileLock,
    Handling,
    MemoryBug,
    MissingFunction,
    PythonException,
    SenderKind,
    SignalSender,
    Throw,
    Trap,
    TrapKind,
)
from debugtool.model.history import Provenance
from debugtool.model.hosts import HostState, Setup
from debugtool.model.logs import FaultKind, LogExcerpt
from debugtool.model.processes import (
    OnFailure,
    Phase,
    Process,
    ProcessKey,
    Role,
    Script,
    Step,
    Test,
    TestOutcome,
)
from debugtool.model.resources import Consumer, ErrorFile, Listener, MemorySample, SharedFile, Usage
from debugtool.model.samples import GrowthSite, Profile, ResidentMemory, SampledStack, Track
from debugtool.model.stacks import Frame, Frames, SourceBlock, Value
from debugtool.model.surroundings import Machine
from debugtool.model.tasks import EventLoop, Task
from debugtool.model.threads import Loop, Merge, Needs, Outsider, Provides, SpinCheck, Thread, Wait, WaitKind
from debugtool.model.verdict import (
    CauseClass,
    Confidence,
    FailedTest,
    PaceVerdict,
    SlowPlace,
    Verdict,
    VerdictKind,
    WaitEdge,
)

__all__ = [
    "FORMAT", "CallHistory", "CaughtThrows", "CauseClass", "Collective", "Confidence", "Consumer", "DebuggerEnd",
    "ErrorFile", "ErrorSubject", "EventLoop", "FailedTest", "Failure", "FaultKind", "FileLock", "Frame", "Frames",
    "GrowthSite", "Handling", "Host", "Injection", "Listener", "LogExcerpt", "Loop", "LowMemory", "MemoryBug",
    "MemorySample", "Merge", "MissingFunction", "Needs", "OnFailure", "Outsider", "PaceVerdict", "Phase", "Process",
    "ProcessGroup", "ProcessKey", "Profile", "Provides", "PythonException", "RecordedCall", "ResidentMemory", "Role",
    "Run", "SampledStack", "Script", "SenderKind", "SharedFile", "SignalSender", "SlowPlace", "SourceBlock",
    "SpinCheck", "Step", "Task", "Test", "TestOutcome", "Thread", "Throw", "Track", "Trap", "TrapKind", "Trigger",
    "Usage", "Value", "Verdict", "VerdictKind", "Wait", "WaitEdge", "WaitKind",
]  # fmt: skip

FORMAT: Final = 1
Trigger = Literal["exit", "failure", "hang", "suspicion", "timeout", "signal", "attach", "core", "logs"]


class Injection(Struct, omit_defaults=True):
    # The fault that was asked for.
    spec: str
    # The fault was injected.
    fired: bool
    # The process that it hit.
    process: ProcessKey | None = None
    # When it fired, in seconds since 1970.
    time: float | None = None
    # Whether the job got over it. None where it did not fire, or where that is not known.
    recovered: bool | None = None
    # Why it did not fire.
    problem: str | None = None


class Host(Struct, omit_defaults=True):
    # The host's name.
    name: str
    # The name of the job's user there, kept so that a report made elsewhere can still mask it.
    user: str | None = None
    # That user's home folder, kept for the same reason.
    home: str | None = None
    # A bound, in seconds, on how far its clock is from the other hosts'. None where nobody measured it.
    clock_error: float | None = None
    # Why nothing came from it.
    problem: str | None = None
    # It was asked, and gave no answer at all.
    is_silent: bool = False
    # For a silent host: its IP addresses, which tell which connections of the others lead to it.
    addresses: list[str] = []
    # Its network, mounts, kernel log and GPUs when the job went wrong.
    state: HostState | None = None
    # The variables, packages and sources that its ranks run with.
    setup: Setup | None = None
    # Its hardware, and how much of that the job may use.
    machine: Machine | None = None


class LowMemory(Struct):
    """A control group that is near its limit, in bytes. The cache of files does not count as used."""

    # The name of the group's host.
    host: str
    # The bytes in use.
    used: int
    # The group's limit, in bytes.
    limit: int


class Run(Struct, kw_only=True):
    # The version of the stored format.
    format: int = FORMAT
    # What went wrong, where and why.
    verdict: Verdict = field(default_factory=lambda: Verdict("ok", [], "unknown", ""))
    # What made dbgrun take the stacks.
    trigger: Trigger
    # The job's command line.
    command: list[str] = []
    # When the run began, in seconds since 1970.
    started: float
    # When it ended, in seconds since 1970.
    ended: float | None = None
    # The command's own exit status; None while it runs, or if dbgrun ended it.
    status: int | None = None
    # For a hang or a suspicion: for how many seconds nothing had moved.
    stalled: float | None = None
    # Where `--stall-timeout` was the time limit that ended the job: its seconds.
    stall_timeout: float | None = None
    # Where a signal ended the job: `--hang-after`, which is 0 if the search for hangs was turned off.
    hang_after: float | None = None
    # The signal from outside that ended the job.
    signal: str | None = None
    # The hosts that took part.
    hosts: list[Host] = []
    # The versions of Python, of the system and of the libraries that the job used, by name.
    versions: dict[str, str] = {}
    # The job's environment variables that dbgrun keeps.
    environment: dict[str, str] = {}
    # The job's Python processes.
    processes: list[Process] = []
    # The faults that dbgrun was asked to inject.
    injections: list[Injection] = []
    # Remarks on the run as a whole, such as what could not be captured.
    notes: list[str] = []
    # The job's programs that are not Python. Their threads have no frames.
    programs: list[Process] = []
    # Ranks that the world size promises and that no host or task reported.
    unreported: list[int] = []
    # The verdict that the run was stored with, where reading it has led to another.
    stored_verdict: Verdict | None = None
    # In a redacted report: how many different values of each kind were hidden, such as `secret` or `host`.
    hidden: dict[str, int] | None = None
    # For the merged parts of a launcher's tasks: a checksum of the name under which they met.
    job_id: str | None = None
    # Set in a run that was stored for this reason, while the job ran on.
    low_memory: LowMemory | None = None
    # The parts of this run's own text that come from the job's secret variables. Empty in a redacted report.
    secrets: list[str] = []
    # The loops and branches that decide whether the ranks come to their lines.
    blocks: tuple[SourceBlock, ...] = ()
    # The folder, commit and CI or scheduler job that the run came from.
    provenance: Provenance | None = None

    def failures(self) -> Iterator[Failure]:
        """Yields the failure of each process, program and test."""
        for process in (*self.processes, *self.programs):
            if process.failure:
                yield process.failure
            yield from (test.failure for test in process.tests if test.failure)
