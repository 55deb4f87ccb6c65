"""Everything that is known about a launched job, as a run."""

import platform
import time
from collections.abc import Iterator
from itertools import chain

from msgspec.structs import replace

from debugtool.job.aborts import note_abort_request
from debugtool.job.collectives import add_collectives
from debugtool.job.failure_reader import FailureReader
from debugtool.job.growth_watch import memory_of
from debugtool.job.incident import Incident
from debugtool.job.outcome import is_finding
from debugtool.job.process import PRINCIPAL_ROLES, JobProcess
from debugtool.job.rank_owners import RankOwners
from debugtool.job.script_history import add_steps
from debugtool.job.signals import shell_status
from debugtool.job.state import JobState
from debugtool.job.suite import TestRecord
from debugtool.job.suite_history import SuiteHistory
from debugtool.judge import judge
from debugtool.knowledge.devices import kernel_reports
from debugtool.knowledge.glue import HOOK, glue_kind
from debugtool.knowledge.threads import is_at_exit
from debugtool.knowledge.values import moved_to
from debugtool.limits import EPISODE
from debugtool.model import Failure, LowMemory, Process, Run, Thread, Trigger
from debugtool.observe.blamed import describe_blamed
from debugtool.observe.builder import build_run
from debugtool.observe.capture.activity import main_python_thread
from debugtool.observe.capture.environment import initial_variables
from debugtool.observe.capture.faults import signal_name
from debugtool.observe.symbols.resolver import Resolver
from debugtool.observe.symbols.sources import SymbolSources
from debugtool.report.redact.job_secrets import note_secrets
from debugtool.report.redact.values import mask_values
from debugtool.target.linux import procfs

_CLEARED_WITHIN = 120.0
_LONG_STILL = 10.0
_UNHOOKED = "it skipped dbgrun's start-up hook (as python -I does), so its Python exceptions are not seen"


def assemble(state: JobState, trigger: Trigger, since: float | None = None, *, only: TestRecord | None = None) -> Run:
    """Returns the run with its verdict. The arguments are those of `observe_job`."""
    run = conclude(observe_job(state, trigger, since, only=only), state, with_logs=False)
    if is_finding(run) and _add_logs(run, state):
        conclude(run, state, with_logs=False)
    return run


def conclude(run: Run, state: JobState, *, with_logs: bool) -> Run:
    """Returns the same run, ready to be stored: with its verdict, and knowing which of its text is secret."""
    if with_logs:
        _add_logs(run, state)
    variables = list(_variables_of(state))
    mask_values(run, variables)
    describe_blamed(judge(run), state.table.everyone)
    note_secrets(run, variables)
    return run


def observe_job(
    state: JobState, trigger: Trigger, since: float | None = None, *, only: TestRecord | None = None
) -> Run:
    """Returns the job's observations as a run, without a verdict.

    Threads' motion is judged over the samples after `since`. `only` leaves out all but one test.
    """
    command = state.command
    recent = [each for each in state.table.everyone if each.ended is None or each.ended >= state.history_since]
    tests = SuiteHistory(state.suite, recent, only)
    # The kernel kills the largest process, and another may have been the one that grew.
    was_short = any(source.incident and source.incident.out_of_memory for source in tests.processes)
    grown = {source for source in tests.processes if was_short and source.memory.limit}
    observed = tests.with_runners([each for each in tests.processes if _matters(each, trigger) or each in grown])
    run = _empty_run(state, trigger)
    run.stalled = None if since is None else time.monotonic() - state.still_since()
    if trigger == "signal" and state.termination:
        run.signal, run.stalled = signal_name(state.termination.signal), state.termination.stalled
        run.hang_after = state.options.hang_after
    ranks = [source for source in observed if source.placement.role == "rank"]
    failed_at = [rank.incident.time for rank in ranks if rank.incident and rank.incident.kind != "killed"]
    failed_at += (source.incident.time for source in observed if source.incident and source.incident.is_overdue)

    started_ranks = len({rank.placement.rank for rank in state.table.ranks})

    def add_history(described: dict[JobProcess, Process], resolver: Resolver) -> None:
        for source, process in described.items():
            children = (other for other in tests.processes if other.identity.parent == source.pid)
            workers = [child for child in children if child.placement.role != "rank"]
            _add_history(process, source, FailureReader(source, workers, resolver), run, failed_at)
            note_abort_request(process, source, ranks)
            # dbgrun has seen every rank that the command started, so a complete group's others are elsewhere.
            process.spans_hosts |= source.placement.may_be_part and started_ranks < (process.world_size or 0)
            if (failure := process.failure) and _died_unseen(process, failure, failed_at):
                _add_last_sighting(source, process, resolver)
                process.memory = None if failure.prompted else memory_of(source)
            if source in grown or (failure and any(usage.resource == "address_space" for usage in failure.usages)):
                process.memory = memory_of(source)
            process.still = _stillness(source, process)
            _add_blind_spots(process, source, command.recorder_problem)
        add_steps(described, RankOwners(state.table.everyone, command.pid))
        tests.add_to(described, resolver)

    # At a failure or a signal some process is being held, and an `attach` asks its own servers.
    may_wait = command.status is not None or trigger in ("hang", "timeout")
    build_run(
        run,
        {source: source.placement for source in observed},
        command.environment | (ranks[0].identity.variables if ranks else {}),
        programs=state.programs.snapshots,
        sources=SymbolSources(state.options.libraries, state.options.debuginfod.split() if may_wait else ()),
        since=since,
        with_locals=state.options.locals,
        own_since=tests.still_since,
        add_history=add_history,
    )
    for amend in state.amendments:
        amend(run)
    return run


def assemble_at_low_memory(state: JobState, used: int, limit: int) -> Run:
    """Returns a run with the last samples alone. Captures and symbols would take more memory than is left."""

    def add_history(described: dict[JobProcess, Process], resolver: Resolver) -> None:
        for source, process in described.items():
            _add_last_sighting(source, process, resolver)
            process.memory = memory_of(source)

    run = _empty_run(state, "suspicion")
    run.low_memory = LowMemory(platform.node(), used, limit)
    placements = {source: source.placement for source in state.table.live}
    build_run(run, placements, state.command.environment, with_snapshots=False, add_history=add_history)
    return conclude(run, state, with_logs=False)


def _empty_run(state: JobState, trigger: Trigger) -> Run:
    command = state.command
    status = None if command.status is None else shell_status(command.status)
    return Run(trigger=trigger, command=[*map(procfs.printable, command.words)], started=command.started, status=status)


def _variables_of(state: JobState) -> Iterator[tuple[str, str]]:
    """Yields the names and values in the environments of all the job's processes."""
    # A process that the run leaves out may have handed its secret to one that it shows.
    of_pythons = (item for process in state.table.everyone for item in process.environment.items())
    of_programs = initial_variables(state.program_pids())
    yield from chain(state.command.environment.items(), of_pythons, of_programs)


def _add_logs(run: Run, state: JobState) -> bool:
    """Adds what the job's logs and source tell, and returns whether there was anything."""
    from debugtool.observe.capture.hints.blocks import add_blocks
    from debugtool.observe.logs import LogLocations, attach_logs

    environment = state.command.environment
    locations = {
        source.pid: LogLocations({**environment, **source.identity.variables}, source.directory or "", source.outputs)
        for source in state.table.everyone
    }
    try:
        has_logs = attach_logs(run, locations=locations)
        for process in run.processes:
            has_logs |= _add_kernel_message(process)
        add_blocks(run)
    except Exception as error:  # the stacks are worth a report without them
        run.notes.append(f"the job's logs could not be read: {error!r}")
        return True
    return has_logs or bool(run.blocks)


def _add_kernel_message(process: Process) -> bool:
    """Moves a device-side assert from the process's last words to its logs, and returns whether there was one.

    That is for a job whose output is no file that could have been searched for it.
    """
    from debugtool.observe.logs.output.kernels import assert_excerpt

    failure = process.failure
    if failure and (excerpt := assert_excerpt(failure.last_words or "", "standard error")):
        process.logs += [] if kernel_reports(process) else [excerpt]
        failure.last_words = None
        return True
    return False


def _matters(source: JobProcess, trigger: Trigger) -> bool:
    if source.incident or source.placement.role in PRINCIPAL_ROLES or source.throws.has_examples:
        return True
    return source.snapshot is not None and (source.ended is None or trigger in ("exit", "signal"))


def _add_history(process: Process, source: JobProcess, reader: FailureReader, run: Run, failed_at: list[float]) -> None:
    """What only a process that dbgrun has followed from its start can have."""
    process.status = None if source.status is None else shell_status(source.status)
    process.ended, process.left_group, process.supervisor = source.ended, source.left_group_at, source.supervisor
    process.captured_early = source.incident is not None and source.incident.is_overdue
    if source.flight_recorder:
        add_collectives(process, source.flight_recorder, (source.snapshot and source.snapshot.python) or ())
    if (
        source.ended
        and source.incident is None
        and run.trigger != "signal"
        and not _seen_at_a_failure(source, run, failed_at)
    ):
        process.threads, process.captured = [], None
    incident = source.incident
    if incident and _stands(source, incident, process, run):
        process.failure = reader.failure(incident)
    for raised, throws in source.thread_exceptions:
        errors = reader.exceptions(raised.exceptions[:1], raised.tid, raised.time - raised.delay, throws)
        process.thread_exceptions += (replace(error, time=raised.time) for error in errors)
    process.caught = reader.caught(incident.throws if incident and incident.throws.sites else source.throws.copy())
    if process.failure:
        _show_failure_in_place_of_hook(process, process.failure)


def _add_blind_spots(process: Process, source: JobProcess, recorder_problem: str | None) -> None:
    """What dbgrun could not have seen in this process."""
    is_reached = source.has_recorder or recorder_problem
    process.notes += [] if source.has_hook or not is_reached else [_UNHOOKED]
    if source.tracer and source.tracer.catches_throws:
        return
    process.is_unrecorded, process.unrecorded_libraries = not source.has_recorder, source.libraries.unrecorded()
    if process.is_unrecorded:
        reason = recorder_problem or "it was started in a way that dbgrun cannot follow"
        process.notes.append(f"it ran without the recorder, so no throw or crash could be located: {reason}")
    if (failure := process.failure) and not (failure.throw or any(each.throw for each in failure.exceptions)):
        process.notes += (f"throws in {path} bypass the recorder" for path in process.unrecorded_libraries)


def _stillness(source: JobProcess, process: Process) -> float | None:
    """Returns the seconds for which the main thread stood still, if that is worth telling.

    A process that failed by itself has moved since its last sample.
    """
    failure, is_captured = process.failure, source.snapshot is not None and source.snapshot.time == process.captured
    still = source.still_at_capture if is_captured else source.still
    is_long = still >= _LONG_STILL and source.placement.role != "launcher"
    return round(still, 1) if is_long and process.threads and (not failure or failure.kind == "killed") else None


def _stands(source: JobProcess, incident: Incident, process: Process, run: Run) -> bool:
    if source.in_test_harness and incident.handled and run.status == 0:
        return False  # it exited to say that its test is skipped
    # A process that lives on may have caught its own SystemExit.
    return bool(source.ended) or not incident.handled or _is_exiting(process)


def _seen_at_a_failure(source: JobProcess, run: Run, failed_at: list[float]) -> bool:
    """Returns whether the stacks of a process that has ended belong in the run.

    A rank that went on to finish is shown where it was when another failed, but is no part of a later hang.
    """
    was_late = source.snapshot and any(abs(source.snapshot.time - when) < EPISODE for when in failed_at)
    return run.trigger == "exit" and bool(source.status != 0 or was_late)


def _is_exiting(process: Process) -> bool:
    main = process.main_thread
    return (
        main is None
        or is_at_exit(main.frames)
        or not any(frame.user and frame.kind == "python" for frame in main.frames)
        or any(glue_kind(frame) == HOOK for frame in main.frames)
    )


def _show_failure_in_place_of_hook(process: Process, failure: Failure) -> None:
    """A process that reports its own exception is captured inside the hook, which says nothing about the job."""
    for index, thread in enumerate(process.threads):
        if any(glue_kind(frame) == HOOK for frame in thread.frames) and (failure.exceptions or failure.thread):
            failed = failure.exceptions[0] if failure.exceptions else failure.thread
            assert failed is not None
            if not (failure.exceptions or failed.values):
                failed.values = tuple(moved_to(failed.frames, thread))
            process.threads[index] = Thread(thread.tid, thread.name, "unmerged", failed.frames)


def _died_unseen(process: Process, failure: Failure, failed_at: list[float]) -> bool:
    """Returns whether the process died without a capture that shows where.

    A process that was only cleared away after a rank's failure is shown as it was captured at that failure.
    """
    if failure.kind != "killed" or failure.is_overdue:
        return failure.kind == "crash" and not process.threads
    cleared_away = failure.prompted or any(0 < failure.time - when < _CLEARED_WITHIN for when in failed_at)
    return not (cleared_away and failure.time - (process.captured or 0) < _CLEARED_WITHIN)


def _add_last_sighting(source: JobProcess, process: Process, resolver: Resolver) -> None:
    seen = source.last_seen
    if seen and seen.python and seen.time > (process.captured or 0) + 1:
        main = main_python_thread(source.pid, seen.python)
        process.threads = [
            resolver.python_only(thread, seen, source.started) for thread in seen.python if thread is main
        ]
        process.captured = seen.time
        for thread in process.threads:
            thread.tid = source.pid
