"""How far the hosts' clocks are apart. Only cause and effect are trusted: an answer comes after its question."""

from typing import NamedTuple

from debugtool.model import Run


class ClockOffset(NamedTuple):
    """The bounds on how far a host's clock is ahead of the clock of the host that asked."""

    low: float
    high: float

    @classmethod
    def measure(cls, asked: float, heard: float, answered: float, received: float) -> "ClockOffset":
        """Returns the bounds that one round trip gives. `heard` and `answered` are read on the other host."""
        return cls(*sorted((answered - received, heard - asked)))

    @property
    def shift(self) -> float:
        """Returns the seconds to subtract from the host's times, which is 0 if its clock may be right."""
        return 0.0 if self.low <= 0 <= self.high else (self.low + self.high) / 2

    @property
    def error(self) -> float:
        return max(self.high - self.shift, self.shift - self.low)


def correct(run: Run, offset: ClockOffset) -> None:
    """Puts one host's part on the clock of the host that asked."""
    shift = offset.shift

    def moved(time: float | None) -> float | None:
        return time and time - shift

    for host in run.hosts:
        host.clock_error = offset.error
        if host.state:
            host.state.time -= shift
        if abs(shift) > 1:
            side = "ahead" if shift > 0 else "behind"
            run.notes.append(f"the clock of {host.name} is about {abs(shift):.0f} s {side}; its times are corrected")
    run.ended = moved(run.ended)
    for process in (*run.processes, *run.programs):
        process.started, process.ended = moved(process.started), moved(process.ended)
        process.captured, process.left_group = moved(process.captured), moved(process.left_group)
        process.collectives_read = moved(process.collectives_read)
        for error in (*process.thread_exceptions, *(each for test in process.tests for each in test.thread_exceptions)):
            error.time = moved(error.time)
        for failure in filter(None, (process.failure, *(test.failure for test in process.tests))):
            failure.time -= shift
        for excerpt in process.logs:
            excerpt.time = moved(excerpt.time)
    for injection in run.injections:
        injection.time = moved(injection.time)
