"""One line on what to look at or try. No line is better than a general one."""

from debugtool.analysis.actors import Actor
from debugtool.analysis.conclusion import has_inherited_its_lock
from debugtool.analysis.errors import logged_error
from debugtool.analysis.family import ranks_of
from debugtool.analysis.findings import Finding
from debugtool.analysis.glue import user_lines
from debugtool.analysis.waits import call_behind, calls_served, communicates
from debugtool.frameworks.python import IMPORT_LOCK, STOP_SIGNAL
from debugtool.render.phrases import named, verb
from debugtool.render.words import listed, ranks_phrase


def next_step(finding: Finding) -> str | None:
    if absence := finding.absence:
        if absence.why == "not_launched":
            return "take the world size from the launcher, or have it start as many ranks as the program asks for"
        return f"run dbgrun on the host of {ranks_phrase(absence.ranks)} too" if absence.why == "out_of_view" else None
    if not finding.causes:
        return None
    first = finding.causes[0]
    if first.state in ("logged", "failed") and (log := logged_error(first.process)) and log.advice:
        return log.advice
    if finding.shape == "odd" or (finding.shape == "failure" and finding.vote):
        return _branch(finding.vote.odd[0], finding.compared) if finding.vote else None
    if finding.shape == "left" and first.process.role == "rank":
        ranks = ranks_of(actor.process for actor in finding.causes)
        makes = verb(ranks, "makes", "make")
        return f"see why {ranks_phrase(ranks)} {makes} fewer calls than the rest: uneven data, or an early return"
    if finding.shape == "circle":
        return _for_circle(finding)
    return _for_wait(first) if finding.shape == "stuck" else None


def _branch(odd: Actor, compared: list[Actor]) -> str | None:
    """The user's first line that only the odd rank came to."""
    usual = next((actor for actor in compared if actor.thread and actor.wait != odd.wait), None)
    usual = usual or next((actor for actor in compared if actor.thread and actor is not odd), None)
    if not (odd.thread and usual and usual.thread):
        return None
    pairs = zip(reversed(user_lines(odd.thread.frames)), reversed(user_lines(usual.thread.frames)), strict=False)
    frame = next((own for own, other in pairs if (own.function, own.line) != (other.function, other.line)), None)
    ranks = ranks_phrase(ranks_of([odd.process]))
    if frame is None:
        return None
    return f"look at the branch that takes {ranks} to {named(frame)}: all ranks have to make the same calls"


def _for_wait(actor: Actor) -> str | None:
    thread = actor.thread
    if thread is None or thread.wait is None:
        return None
    if thread.wait.call == STOP_SIGNAL:
        return f"continue it with `kill -CONT {actor.process.pid}`"
    if has_inherited_its_lock(actor):
        return "start the workers with `spawn` or `forkserver` in place of `fork`"
    call, subject = call_behind(thread), thread.needs and thread.needs.subject
    return call.advice.format(subject) if call and call.advice and subject and not thread.lock_holder else None


def _for_circle(finding: Finding) -> str | None:
    threads = [actor.thread for actor in finding.causes if actor.thread and actor.thread.wait]
    waits = [thread.wait for thread in threads if thread.wait]
    kinds = {wait.kind for wait in waits}
    if "gil" in kinds:
        return "release the GIL around the native wait"
    if kinds == {"send"}:
        return "a send blocks until its peer receives: let one side receive first, or send without blocking"
    if len(threads) > 1 and all(map(communicates, threads)):
        is_crossed = (
            len({entry.group for each in finding.causes for entry in each.process.collectives if not entry.finished})
            > 1
        )
        return "use the process groups in the same order on every rank" if is_crossed else None
    if any(
        actor.process.program and actor.thread and actor.thread.needs and actor.thread.needs.channel == "writes"
        for actor in finding.causes
    ):
        return "read all of the program's pipes as it runs, as `communicate()` does, or send its output to a file"
    if any(wait.call == IMPORT_LOCK for wait in waits):
        return "move the work that runs at import time into a function, and call it after the import"
    if waits and all(thread.wait and thread.wait.call in calls_served(thread) for thread in threads):
        return "a task must not wait for other tasks of its own pool: give those a pool of their own"
    if len(threads) == 1 and kinds == {"lock"}:
        return "do not take the lock a second time, or make it an RLock"
    sites = [user_lines(thread.frames)[0] for thread in threads if user_lines(thread.frames)]
    if sites and kinds == {"lock"} and all(each.blocked_by or (each.needs and each.needs.subject) for each in threads):
        return f"take the locks in the same order in {listed([*dict.fromkeys(map(named, sites))][:3])}"
    if "join" in kinds and any(wait.call == "Queue.put" or wait.call.startswith("somebody") for wait in waits):
        return "take everything from the queue before you join whoever fills it"
    return None
