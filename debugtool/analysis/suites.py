"""A run with tests in it, taken apart into runs that can each be diagnosed: one for each test, and one for the rest.

Edges never lead from one test into another, so no verdict depends on which tests ran before it, or beside it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile

from msgspec.structs import replace

from debugtool.analysis.job_diagnosis import WATCHED
from debugtool.knowledge.family import Family, grouped
from debugtool.knowledge.frameworks import KNOWN
from debugtool.knowledge.frameworks.facts import TEST_RUNNER
from debugtool.knowledge.glue import glue_kind
from debugtool.knowledge.threads import needs_of, runs_a_task
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Failure, Frame, Frames, Process, Run, Test, Trigger

WENT_WELL = ("passed", "skipped", "xfailed")
_ASSERTION_HELPERS = lazy_regex("|".join(KNOWN.assertion_helpers))
_TIME_LIMITS = lazy_regex("|".join(KNOWN.test_time_limits))


@dataclass(eq=False)
class SuitePart:
    """One test as a run of its own. It shares the whole run's processes, but has copies of the runners."""

    run: Run
    # None for what happened outside the tests.
    test: Test | None = None
    # It was still going on when the job was captured.
    is_running: bool = False
    # The processes whose progress is its progress, where the family tree does not tell.
    principals: list[Process] | None = None
    # The same test, seen as a hang that it ended itself. That stands if the stacks bear it out.
    as_hang: "SuitePart | None" = None


def has_tests(run: Run) -> bool:
    return any(process.tests for process in run.processes)


def split_by_test(run: Run) -> tuple[list[SuitePart], SuitePart]:
    """Returns a part for each test that did not go well or is still running, and one part for the rest."""
    runners = [process for process in run.processes if process.tests]
    for runner in runners:
        if runner.failure and runner.failure.test:
            runner.failure = None  # an earlier diagnosis put it there
    family = Family([*run.processes, *run.programs])
    attempts = [(runner, test) for runner in runners for test in runner.tests if test.outcome not in WENT_WELL]
    parts = []
    # Ranks run each test together.
    for group in grouped(attempts, lambda each: each[1].id if each[0].role == "rank" else id(each[1])):
        ended = [(runner, test) for runner, test in group if not _is_last(runner, test)]
        if ended:
            parts.append(_failed_test(run, family, ended))
        elif group[0][0].role != "rank":
            parts.append(_unfinished_test(run, family, *group[0]))
    return parts, _rest(run, family, runners, parts)


def _is_last(runner: Process, test: Test) -> bool:
    """Returns whether the runner is in this test, or ended in it."""
    return test.outcome is None or (runner.test == test.id and test is runner.tests[-1])


def members_of(family: Family, runner: Process, test: Test) -> list[Process]:
    return [process for pid in test.processes if (process := family.find(runner.host, pid))]


def _run_of(run: Run, processes: list[Process], trigger: Trigger, stalled: float | None = None) -> Run:
    """Returns a run of only these processes. Missing ranks and injections are left to the report on the whole."""
    unique = list({id(process): process for process in processes}.values())
    return Run(
        blocks=run.blocks,
        trigger=trigger,
        started=run.started,
        ended=run.ended,
        status=None if trigger in WATCHED else 1,
        stalled=stalled,
        stall_timeout=run.stall_timeout if trigger == run.trigger and stalled == run.stalled else None,
        signal=run.signal,
        hosts=[host for host in run.hosts if not host.problem],
        processes=[process for process in unique if not process.program],
        programs=[process for process in unique if process.program],
    )


def _on_its_own(runner: Process) -> Process:
    """Returns a copy of the runner without a parent, since its place in the tree depends on the number of workers."""
    return replace(runner, role="rank" if runner.role == "rank" else "main", parent=None)


def _failed_test(run: Run, family: Family, attempts: list[tuple[Process, Test]]) -> SuitePart:
    runners, members = [], []
    for runner, test in attempts:
        failure = _without_the_runner(test.failure or Failure("exception", run.started, test=test.id))
        alone = replace(_on_its_own(runner), captured=None, status=None, ended=failure.time)
        alone = replace(alone, threads=[], tasks=(), event_loops=(), logs=[])
        runners.append(replace(alone, failure=failure, thread_exceptions=test.thread_exceptions))
        members += members_of(family, runner, test)
    test = attempts[0][1]
    part = SuitePart(_run_of(run, [*runners, *members], "exit"), test)
    if test.stalled is not None:
        part.as_hang = _as_hang(run, test, runners, members)
    return part


def _as_hang(run: Run, test: Test, runners: list[Process], members: list[Process]) -> SuitePart:
    """Returns the test as a hang of its processes. The test's own error then only says that it gave up."""
    if test.signal:
        ended = [each for each in members if each.role == "rank" or (each.failure and each.failure.prompted)]
        family = Family(members)
        members = [each for top in ended for each in (top, *family.descendants(top))]
    else:
        members = [_as_it_was(process, runners[0].ended or 0) for process in members]
    bystanders = [replace(runner, failure=None) for runner in runners]
    hung = _run_of(run, [*bystanders, *members], "signal" if test.signal else "timeout", test.stalled)
    return SuitePart(replace(hung, signal=test.signal), test)


def _only_raises(frame: Frame) -> bool:
    """Returns whether the frame raises on behalf of its caller, as `pytest.fail`, `assertEqual` and a
    time limit's handler do.
    """
    return glue_kind(frame) == TEST_RUNNER or bool(_ASSERTION_HELPERS.search(frame.file or ""))


def _without_the_runner(failure: Failure) -> Failure:
    exceptions = [
        replace(error, frames=Frames([*dropwhile(_only_raises, error.frames)] or error.frames))
        for error in failure.exceptions
    ]
    return replace(failure, exceptions=exceptions, prompted=False)


def _unfinished_test(run: Run, family: Family, runner: Process, test: Test) -> SuitePart:
    alone, failure = _on_its_own(runner), runner.failure
    members = members_of(family, runner, test)
    if failure and failure.thread and _is_a_time_limit(failure):
        threads = [thread for thread in runner.threads if thread.tid != failure.thread.tid]
        alone = replace(alone, failure=None, ended=None, threads=threads)
        then = [_as_it_was(process, failure.time) for process in members]
        return SuitePart(_run_of(run, [alone, *then], "timeout", test.stalled), test)
    was_ended_with_the_job = run.trigger == "signal" and (failure is None or failure.prompted)
    if run.trigger not in WATCHED or not (runner.ended is None or was_ended_with_the_job):
        alone.failure = failure or Failure("exit", runner.ended or run.started, prompted=False)
        return SuitePart(_run_of(run, [alone, *members], "exit"), test)
    members += (each for each in family.descendants(runner) if each.ended is None or each.test == test.id)
    own = [alone, *members]
    has_ranks = any(each.role == "rank" and each.ended is None for each in members)
    part = SuitePart(_run_of(run, [*own, *_needed_by(own, family)], run.trigger, run.stalled), test, is_running=True)
    part.principals = None if has_ranks or runner.ended is not None else [alone]
    return part


def _is_a_time_limit(failure: Failure) -> bool:
    frames = failure.thread.frames if failure.thread and failure.kind == "exit" else ()
    return any(_TIME_LIMITS.search(frame.file or "") for frame in frames[:1])


def _as_it_was(process: Process, moment: float) -> Process:
    """Returns the process without its end and its failure, if those came after `moment`."""
    ended = process.failure.time if process.failure else process.ended
    return replace(process, ended=None, failure=None) if ended is not None and ended > moment else process


def _needed_by(own: list[Process], family: Family) -> Iterator[Process]:
    """Yields the processes outside a test that it waits for, such as another worker that has a file locked."""
    found, seen = list(own), {process.key for process in own}
    for process in found:
        for thread in filter(runs_a_task, process.threads):
            for pid in (*needs_of(thread).processes, thread.lock_holder or 0):
                if (other := family.find(process.host, pid)) and other.key not in seen and other.role != "rank":
                    seen.add(other.key)
                    found.append(other)
                    yield other


def _rest(run: Run, family: Family, runners: list[Process], parts: list[SuitePart]) -> SuitePart:
    in_tests = {
        process.key
        for runner in runners
        for test in runner.tests
        if not (runner.role == "rank" and _is_last(runner, test))
        for process in members_of(family, runner, test)
    }
    died_in_tests = {runner.key for runner in runners if runner.role != "rank" and runner.test}
    processes = []
    for process in family.processes:
        if process.ended is None or process.key not in in_tests | died_in_tests:
            # A runner exits with a failure to say that a test has failed.
            only_tells = parts and process.tests and not process.test and process.failure
            is_exit = only_tells and process.failure and process.failure.kind == "exit"
            processes.append(replace(process, failure=None) if is_exit else process)
    rest = replace(_run_of(run, processes, run.trigger, run.stalled), status=run.status, unreported=[])
    return SuitePart(rest, is_running=run.trigger in WATCHED)
