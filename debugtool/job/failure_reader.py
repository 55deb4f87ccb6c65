"""From a raw incident, and the throws around it, to a failure in the model."""

import re
from collections import Counter
from typing import NamedTuple

from debugtool.job.incident import Incident
from debugtool.job.native_failures import missing_function
from debugtool.job.process import JobProcess
from debugtool.job.throws import RawThrow, ThrowLog
from debugtool.knowledge import chain
from debugtool.knowledge.chain import ExceptionFacts, ThrowEvent, ThrowFacts
from debugtool.knowledge.frameworks.bindings import NO_MESSAGE
from debugtool.knowledge.frameworks.rust import PANIC, RESUMES
from debugtool.knowledge.glue import telling_frame
from debugtool.knowledge.last_words import add_last_words
from debugtool.knowledge.names import short_function
from debugtool.knowledge.waits import unqualified
from debugtool.lazy_regex import lazy_regex
from debugtool.model import (
    CaughtThrows,
    DebuggerEnd,
    Failure,
    Frame,
    Frames,
    MemoryBug,
    PythonException,
    SignalSender,
    Thread,
    Throw,
    Value,
)
from debugtool.model.failures import ErrorSubject, FunctionDefinition
from debugtool.observe.capture.faults import signal_name
from debugtool.observe.capture.ownership import is_user_file
from debugtool.observe.capture.snapshot import Snapshot
from debugtool.observe.events.channel import Message
from debugtool.observe.merge import fold_recursion
from debugtool.observe.symbols.resolver import Resolver
from debugtool.target.binary.demangle import demangle_type
from debugtool.target.cpython.frames import PythonFrame
from debugtool.target.linux.procfs import printable

_MOST_CAUGHT_SITES = 8
_LAST_THROW_WINDOW = 2.0
_MOST_EARLIER = 3
_RESUME_DEPTH = 6
# The stacks of this many of a process's last throws are searched for a destructor.
_MOST_SEARCHED = 16
_STORED = "the exception had been made or stored earlier, and this is the first throw of it that was seen"
_OPENING = "Traceback (most recent call last):\n"
_CALL = lazy_regex(r'^  File "(.+)", line (\d{1,9}), in (.+)(?:\n    (.{1,300}))?', re.MULTILINE)
_ERROR = lazy_regex(r"^([A-Za-z_][\w.<>]*)(?:: |$)(.*)", re.MULTILINE | re.DOTALL)
# How pybind11 prints a Python exception that has reached C++. The innermost call comes first.
_IN_CALLBACK = lazy_regex(r"\b((?:[a-z_]\w*\.)*[A-Z]\w*): ((?:(?!\n\nAt:\n).){0,4000})\n\nAt:\n", re.DOTALL)
_CALLBACK_CALL = lazy_regex(r"^  (.+)\((\d{1,9})\): (.+)$", re.MULTILINE)
# The standard library's exceptions that exist only to carry such a text.
ENVELOPES = ("multiprocessing.pool.RemoteTraceback", "concurrent.futures.process._RemoteTraceback")


class _ChainedException(NamedTuple):
    exception: PythonException
    by_statement: bool
    traceback: list[PythonFrame]


class _Candidates(NamedTuple):
    throws: list[RawThrow]
    facts: list[ThrowFacts]


def _python_frames(frames: list[tuple[str, str, int, bool]], values: dict[int, tuple[Value, ...]]) -> list[PythonFrame]:
    return [
        PythonFrame(printable(function), printable(file), line, entry, values=values.get(position, ()))
        for position, (function, file, line, entry) in enumerate(frames)
        if "/_dbgrun_hook/" not in file
    ]


def _subject(facts: Message) -> ErrorSubject:
    names, options, place = tuple(map(printable, facts["names"])), tuple(facts["options"]), facts["definition"]
    definition = FunctionDefinition(printable(place[0]), printable(place[1]), place[2]) if place else None
    owner = printable(facts["owner"]) if facts.get("owner") else None
    return ErrorSubject(facts["kind"], names, facts["count"], definition, facts["are_frozen"], options, owner)


def _python_place(event: Snapshot) -> tuple[str, int] | None:
    python = event.python_thread(event.threads[0])
    return (unqualified(python.frames[0].function), python.frames[0].line) if python and python.frames else None


def _facts(throw: RawThrow, remote: bool) -> ThrowFacts:
    events = [ThrowEvent(event.threads[0].tid, event.time, _python_place(event)) for event in throw.events]
    return ThrowFacts(demangle_type(throw.mangled_type), throw.message, events, remote, throw.thrown is not None)


class FailureReader:
    def __init__(self, process: JobProcess, workers: list[JobProcess], resolver: Resolver) -> None:
        self._process, self._resolver = process, resolver
        self._remote = [throw for worker in workers for throw in worker.throws.throws]
        self._blamed: list[RawThrow] = []

    def _candidates(self, log: ThrowLog) -> _Candidates:
        own = log.throws
        # The log has dropped some that a later one still knows as the exception it was handling.
        for throw in own:
            own += [throw.handled] if throw.handled and not any(throw.handled is each for each in own) else []
        throws = own + self._remote
        indexes = {id(throw): index for index, throw in enumerate(throws)}
        latest = sorted(own, key=lambda throw: throw.events[-1].time)[-_MOST_SEARCHED:]
        self._resolver.prepare(throw.events[-1] for throw in latest)
        in_destructors = {id(throw) for throw in latest if chain.is_in_destructor(self._stack(throw.events[-1]))}
        facts = [
            _facts(throw, index >= len(own))._replace(
                handled=indexes.get(id(throw.handled)),
                resumes=indexes.get(id(self._resumed_by(throw, own))),
                in_destructor=bool(throw.while_unwinding) or id(throw) in in_destructors,
            )
            for index, throw in enumerate(throws)
        ]
        return _Candidates(throws, facts)

    def _resumed_by(self, panic: RawThrow, throws: list[RawThrow]) -> RawThrow | None:
        """Returns the earlier panic that this one resumes. Without symbols, only a change of thread shows that."""
        if panic.mangled_type != PANIC or panic.thrown is None:
            return None
        alike = (each for each in throws if (each.mangled_type, each.message) == (PANIC, panic.message))
        earlier = sorted((each for each in alike if each.number < panic.number), key=lambda each: -each.number)
        same = [each for each in earlier if each.address == panic.address]
        if earlier and self._resumes(panic):
            return next((each for each in (*same, *earlier) if not self._resumes(each)), None)
        tid = panic.thrown.threads[0].tid
        return next((each for each in same[:1] if each.events[0].threads[0].tid != tid), None)

    def _resumes(self, panic: RawThrow) -> bool:
        frames = self._stack(panic.events[0])
        return any(re.search(RESUMES, frame.function or "") for frame in frames[:_RESUME_DEPTH])

    def frames(self, frames: list[tuple[str, str, int, bool]]) -> Frames:
        process = self._process
        return self._resolver.python_stack(_python_frames(frames, {}), process.directory, process.started)[0]

    def failure(self, incident: Incident) -> Failure:
        failure = Failure(incident.kind, incident.time, prompted=incident.prompted, sender=incident.sender)
        failure.out_of_memory, failure.errno = incident.out_of_memory, incident.errno or None
        failure.is_overdue, failure.is_expected = incident.is_overdue, incident.is_expected
        if incident.resources:
            pid, failure.usages, failure.locks, failure.shared_files, failure.listeners, failure.files = (
                incident.resources
            )
            failure.observed_in = None if pid == self._process.pid else pid
        failure.missing_functions = self._process.libraries.missing_functions() if incident.is_by_loader else []
        failure.load = incident.load or missing_function(self._process, failure.missing_functions)
        failure.context, failure.sanitizer = incident.context, incident.sanitizer
        failure.peer = next((entry["peer"] for entry in incident.exceptions if entry.get("peer") is not None), None)
        failure.handled = incident.handled and bool(incident.exceptions or incident.signal)
        failure.signal = signal_name(incident.signal) if incident.signal else None
        failure.trap, failure.sent_by = incident.trap, SignalSender(*incident.sent_by) if incident.sent_by else None
        failure.message = printable(incident.message) if incident.message else None
        failure.exceptions = self.exceptions(
            incident.exceptions, incident.tid or 0, incident.time - incident.delay, incident.throws
        )
        if bug := incident.memory_bug:
            history = bug.allocated, bug.released
            allocated, released = (self._thread(each, [], None) if each else None for each in history)
            failure.memory_bug = MemoryBug(*bug[:4], allocated, released, bug.file)
        if debugger := incident.debugger:
            failure.debugger = DebuggerEnd(debugger["had_input"], next(iter(self.frames(debugger["opened_at"])), None))
        raw = None
        if incident.snapshot:
            raw = next((thread for thread in incident.snapshot.threads if thread.tid == incident.tid), None)
            failure.thread = raw and self._resolver.thread(incident.snapshot, raw, self._process.started)
        elif incident.frames and not failure.exceptions:
            failure.thread = Thread(incident.tid, None, "unmerged", self.frames(incident.frames))
        known = self._candidates(incident.throws)
        facts = known.facts
        index = None
        if failure.signal == "SIGABRT" and failure.thread:
            index = chain.unhandled_throw(failure.thread.frames, incident.tid or 0, incident.time, facts)
            failure.kind = "crash" if index is None else "exception"
        elif failure.kind == "exit" and not self._process.has_hook:
            index = chain.last_throw(facts, incident.time - _LAST_THROW_WINDOW)
        if index is not None:
            # An exception that nothing caught never got back to Python, whose frames are still those of the throw.
            python = incident.snapshot.python_thread(raw) if incident.snapshot and raw and failure.signal else None
            failure.throw = self._throw(index, known, incident.tid, list(python.frames) if python else [])
            if failure.signal and chain.is_carrier(failure.throw.type):
                failure.exceptions = self.exceptions(
                    incident.carried, incident.tid or 0, incident.time, incident.throws
                )
        add_last_words(failure, incident.last_words)
        return failure

    def exceptions(self, entries: list[Message], tid: int, when: float, log: ThrowLog) -> list[PythonException]:
        known = self._candidates(log)
        links = self._links(entries)
        # The root cause comes last in the chain, and has the first claim on a throw that the others only quote.
        for exception, by_statement, traceback in reversed(links):
            is_quoted = exception.relation == "quoted"
            facts = ExceptionFacts(
                exception.type, exception.message, exception.frames, by_statement, tid, when, is_quoted
            )
            index = chain.throw_behind(facts, known.facts)
            if index is not None and not any(known.throws[index] is blamed for blamed in self._blamed):
                exception.throw = self._throw(index, known, tid, traceback, exception.message)
        exceptions = [link.exception for link in links]
        root = exceptions[-1] if exceptions else None
        # Where the callback had only met a C++ exception, that has been found and says more.
        inner = root and exception_in_callback((root.throw.message or "") if root.throw else root.message)
        return [*exceptions, inner] if inner else exceptions

    def _links(self, entries: list[Message]) -> list[_ChainedException]:
        """Returns the chain of causes, continued into the traceback that its root quotes."""
        links = []
        for entry in entries:
            traceback = _python_frames(entry["frames"], entry.get("values", {}))
            frames, values, _ = self._resolver.python_stack(traceback, self._process.directory, self._process.started)
            kind, message = printable(entry["type"]), printable(entry["message"])
            exception = PythonException(kind, message, frames, entry["relation"], values=values)
            exception.subject = _subject(entry["subject"]) if entry.get("subject") else None
            links.append(_ChainedException(exception, entry["by_statement"], traceback))
        if links and (quoted := quoted_exception(links[-1].exception.message)):
            return [
                *(link for link in links if link.exception.type not in ENVELOPES),
                _ChainedException(quoted, True, []),
            ]
        return links

    def _throw(
        self,
        index: int,
        known: _Candidates,
        tid: int | None,
        traceback: list[PythonFrame],
        in_python: str = "",
        depth: int = 0,
    ) -> Throw:
        throws, facts = known
        first = chain.first_throw(index, facts, in_python)
        self._blamed += [throws[index], throws[first]]
        thrown, *later = throws[first].events
        # gloo makes its errors on one thread without a throw, and the thread that waits for the data throws them.
        is_stored = throws[first].thrown is None
        is_site = not is_stored or thrown.threads[0].tid != tid
        later = [event for event in later if not self._is_on_way_out(thrown, event)] if is_site else [thrown]
        later += throws[index].events if index != first else []
        # Binding libraries rethrow once for each translator. The first on the failing thread is the real hand-over.
        arrival = next((event for event in later if event.threads[0].tid == tid), next(iter(later), None))
        throw = Throw(
            facts[first].type, facts[first].message, None, self._thread(arrival, traceback, tid) if arrival else None
        )
        if is_site:
            throw.thrown = self._thread(thrown, [] if arrival or facts[index].remote else traceback, tid)
            throw.thrown.note = "; ".join(filter(None, [throw.thrown.note, _STORED * is_stored])) or None
        throw.in_destructor = facts[index].in_destructor
        if throws[first].while_unwinding is None and (other := chain.lookalike_of(first, facts)) is not None:
            # Without the runtime's count, this one may have been thrown and caught while the other was unwinding.
            other_site = self._site(throws[other].events[0])
            is_elsewhere = throws[other].address != throws[first].address and other_site != self._site(thrown)
            throw.alternative = other_site if is_elsewhere else None
        if depth < _MOST_EARLIER and (handled := chain.handled_behind(first, facts)) is not None:
            throw.earlier = self._throw(handled, known, thrown.threads[0].tid, [], depth=depth + 1)
        return throw

    def _is_on_way_out(self, thrown: Snapshot, rethrown: Snapshot) -> bool:
        """Returns whether a caller of the throw site made the rethrow.

        A caller that tidies up and throws again, as bindings do, adds nothing to the stack of the throw.
        """
        if rethrown.threads[0].tid != thrown.threads[0].tid:
            return False
        if thrown.python and rethrown.python and _python_place(thrown) != _python_place(rethrown):
            return False
        site, callers = self._site(rethrown), self._stack(thrown)
        # A handler is often split off its function, as `name.cold`.
        names = {short_function(frame.function or "") for frame in callers}
        return site is None or short_function(site.function or "") in names

    def _site(self, event: Snapshot) -> Frame | None:
        return telling_frame(self._stack(event))

    def _stack(self, event: Snapshot) -> Frames:
        return self._resolver.brief_stack(event, event.threads[0])

    def _thread(self, event: Snapshot, traceback: list[PythonFrame], tid: int | None) -> Thread:
        raw = event.threads[0]
        return self._resolver.thread(event, raw, self._process.started, traceback if raw.tid == tid else ())

    def caught(self, log: ThrowLog) -> list[CaughtThrows]:
        """Returns the caught throws by site.

        Call it after `failure`, so that the throws which became the failure are left out.
        """
        counts: Counter[tuple[str, Frame | None]] = Counter()
        wanted = []
        self._resolver.prepare(site.recent[-1].events[0] for site in log.sites.values() if site.recent and site.count)
        for site in log.sites.values():
            name = demangle_type(site.mangled_type)
            count = site.count - sum(any(throw is blamed for blamed in self._blamed) for throw in site.recent)
            if count > 0 and site.example and (thrown := site.example.thrown):
                throw = Throw(name, site.example.message, self._thread(thrown, [], None))
                wanted.append(CaughtThrows(name, self._site(thrown), count, throw))
            elif count > 0 and not chain.is_carrier(name):
                counts[name, self._site(site.recent[-1].events[0]) if site.recent else None] += count
        others = (CaughtThrows(name, site, count) for (name, site), count in counts.most_common(_MOST_CAUGHT_SITES))
        return [*sorted(wanted, key=lambda caught: -caught.count), *others]


def quoted_exception(message: str) -> PythonException | None:
    """Returns the last complete traceback in the message, as pools and DataLoaders pass on a worker's error.

    It may be from another machine, so no file is opened.
    """
    _, opening, text = message.rpartition(_OPENING)
    error = _ERROR.search(text) if opening else None
    calls = _CALL.findall(text[: error.start()]) if error else []
    if not (error and calls):
        return None
    frames = [
        Frame("python", function, file, int(line), None, source=source.strip() or None, user=is_user_file(file))
        for file, line, function, source in reversed(calls)
    ]
    own_message = error[2].rstrip().removesuffix('"""').rstrip()
    return PythonException(error[1], own_message, fold_recursion(frames)[0], "quoted")


def exception_in_callback(message: str) -> PythonException | None:
    """Returns the Python exception that C++ caught from a callback, and passed on as a part of its own message."""
    error = _IN_CALLBACK.search(message) if "\n\nAt:\n" in message else None
    calls = _CALLBACK_CALL.findall(message, error.end()) if error else []
    if not (error and calls):
        return None
    frames = [
        Frame("python", function, file, int(line), None, user=is_user_file(file)) for file, line, function in calls
    ]
    return PythonException(error[1], error[2].replace(NO_MESSAGE, ""), fold_recursion(frames)[0], "quoted")
