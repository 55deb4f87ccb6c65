"""What the wait-for graph yields: where its edges end, and whether the job can still move."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from debugtool.diagnosis.actors import Absence, Actor, Outage
from debugtool.diagnosis.disagreement import Disagreement, MessageMismatch, Unfinished
from debugtool.knowledge.devices import fault_of
from debugtool.knowledge.errors import logged_error
from debugtool.model import LowMemory, Process
from debugtool.model.graph import Known

Shape = Literal[
    "failure",  # a process failed by itself
    "thread_died",  # an exception ended a thread that others need
    "logged",  # a log has an error of its process's own
    "left",  # a process that others need has ended
    "absent",  # ranks that others need are not there
    "outage",  # a host, a link, a server or a mount does not answer
    "cycle",  # actors need each other
    "odd",  # ranks are in calls that do not fit together, and some stand out
    "stuck",  # an actor runs, or waits for something outside the job
    "unexplained",  # every actor that was seen says that it waited for another
]

ProgressState = Literal["blocked", "undecided", "progress"]
Reason = Literal[
    "nothing_captured", "uncaptured", "out_of_view", "input", "moving", "computing", "logging",
    "stopped", "importing", "deadline", "program", "serving", "spin_unchecked", "kernel", "idle", "other_tasks",
    "outside", "hub",
]  # fmt: skip


class Vote(NamedTuple):
    odd: list[Actor]
    by: Literal["at_exit", "handling", "behind", "outvoted"]


class Dependency(NamedTuple):
    """One actor's need of another."""

    waiter: Actor
    target: Actor | Absence
    known: Known


@dataclass
class Finding:
    """Where the edges of one attempt end."""

    shape: Shape
    # The most telling one first.
    causes: list[Actor]
    # Where other edges end.
    others: list[Actor] = field(default_factory=list)
    # Whoever only leads to the causes, nearest first.
    victims: list[Dependency] = field(default_factory=list)
    # Within a cycle.
    within_cycle: list[Dependency] = field(default_factory=list)
    # All for one reason.
    absences: list[Absence] = field(default_factory=list)
    # Its `causes` are then those that wait for it with nobody in between.
    outage: Outage | None = None
    vote: Vote | None = None
    # All the ranks that were compared, for a vote or after an error about calls that do not match.
    compared: list[Actor] = field(default_factory=list)
    # Every edge on the way to the causes was read.
    is_read: bool = False
    # The job depends on the cause: it is a rank or the main process, or one of those is its victim.
    is_essential: bool = True
    # Failures that may have come before the first cause, given how far the hosts' clocks may be apart.
    ties: list[Actor] = field(default_factory=list)
    # What the comparison of the ranks' recorded collectives and messages shows of the causes.
    disagreement: Disagreement | None = None
    message_mismatch: MessageMismatch | None = None
    unfinished: list[Unfinished] = field(default_factory=list)
    # Ranks that left no record in logs which may be cut short.
    unheard: list[int] = field(default_factory=list)

    @property
    def is_among_all_ranks(self) -> bool:
        """Whether this is a cycle through collectives that takes in every waiting rank, so that none stands out."""
        return self.shape == "cycle" and bool(self.compared) and not self.victims

    @property
    def has_recovered(self) -> bool:
        actors = (
            self.causes
            if self.shape == "failure"
            else (*self.causes, *(dependency.waiter for dependency in self.victims))
        )
        return any(actor.process.failure and actor.process.failure.recovered for actor in actors)

    @property
    def absence(self) -> Absence | None:
        """All the absences as one."""
        ranks = sorted({rank for absence in self.absences for rank in absence.ranks})
        return Absence(ranks, self.absences[0].why) if self.absences else None


class Progress(NamedTuple):
    """Whether a job that looks still is hung. Only `blocked` is proof, and only proof may end a job."""

    state: ProgressState
    # Why it is not blocked, and who shows that.
    reason: Reason | None = None
    actor: Actor | None = None
    # The threads that the job waits for.
    awaited: tuple[Actor, ...] = ()
    # Those of them that are moving, unless it is only a guess that the job waits for them.
    moving: tuple[Actor, ...] = ()
    # Whoever shows that the job's work goes on, whether or not the job waits for it.
    working: tuple[Actor, ...] = ()

    @property
    def calls_for_report(self) -> bool:
        """Whether nothing in the job is known to be able to move. It may take more than that to prove a hang."""
        is_unproven_hang = self.reason in ("outside", "spin_unchecked", "hub")
        return self.state == "blocked" or (self.state == "undecided" and is_unproven_hang)


class MemoryFinding(NamedTuple):
    """Which process is using up the memory of a control group that is near its limit."""

    group: LowMemory
    # The process that grew most, if that was notable, and by how many bytes the others grew together.
    fastest: Process | None = None
    growth_of_others: int = 0
    # It accounts for most of the growth.
    is_to_blame: bool = False


def is_network_fault(finding: Finding) -> bool:
    """Returns whether the cause is a fault of the network, for which the rank that noticed it is not to blame."""
    if finding.shape == "logged":
        return (log := logged_error(finding.causes[0].process)) is not None and log.fault == "network"
    fault = fault_of(finding.causes[0].process) if finding.shape == "failure" else None
    return fault is not None and fault.kind == "network"
