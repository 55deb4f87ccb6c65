"""A lock on a file was refused, and another process or another connection holds it."""

from debugtool.diagnosis.explanation import Culprit, Explanation, Precedence
from debugtool.diagnosis.phrases import named
from debugtool.diagnosis.shortage import Symptom, label_of_pid, process_with, symptom_of
from debugtool.knowledge.glue import user_frame
from debugtool.knowledge.words import thread_name
from debugtool.lazy_regex import lazy_regex
from debugtool.model import FileLock, Frame, Run

_REFUSED = lazy_regex(
    r"(?i)is locked|SQLITE_BUSY|AlreadyLocked|LockException|already (locked|accessed by another)|lock held by"
    r"|(unable to|could not|cannot|can't|failed to)( \w+){0,3} lock|\block.{0,200}(could not be acquired|unavailable)"
    r"|lock hold by|while lock file|\block.{0,200}already held"
)
_DATABASE = lazy_regex(r"database (\w+ )?is locked|SQLITE_BUSY")
# In WAL mode every connection keeps a shared lock on the database, and writers lock this file beside it.
_WAL_INDEX = "-shm"


def explain(culprit: Culprit) -> Explanation | None:
    """Returns an explanation with the holder and, if that is a Python process of the job, its line."""
    symptom = symptom_of(culprit)
    if symptom is None or symptom.failure is None or not _is_lock_error(symptom):
        return None
    is_database = bool(_DATABASE.search(symptom.text))
    locks = sorted(_in_the_way(symptom, symptom.failure.locks, is_database), key=lambda lock: _order(lock, symptom))
    if not locks:
        return None
    lock, path = locks[0], locks[0].path.removesuffix(_WAL_INDEX)
    is_read = lock.relation in ("named", "open") and all(each.path.startswith(path) for each in locks[:2])
    holder, place = _holder(lock, symptom, culprit.run, is_database)
    kind = ("write lock" if lock.is_exclusive else "read lock") if is_database else "lock"
    sentence = f"the {kind} on {path}{'' if is_read else ', which is probably that one,'} is held by {holder}"
    sentence += f", at {named(place)}" if place else ""
    sentence += "; it inherited the locked file through fork" if lock.is_inherited else ""
    is_outside = not (lock.threads or process_with(lock.pid, symptom.process, culprit.run))
    return Explanation(
        cause="environment" if is_outside else "code",
        sentence=sentence + (", outside the job" if is_outside else ""),
        next_step=_next_step(lock, place, is_database=is_database, is_outside=is_outside),
        is_inferred=not is_read or lock.pid == symptom.pid,
        precedence=Precedence.UNDERLYING,
    )


def _is_lock_error(symptom: Symptom) -> bool:
    """Returns whether the error is about a lock.

    flock and lockf fail with the error of any call that would block, so there the source line has to tell.
    """
    errors = symptom.failure.exceptions if symptom.failure else []
    lines = (frame.source or "" for error in errors if error.type == "BlockingIOError" for frame in error.frames[:1])
    return bool(_REFUSED.search(symptom.text)) or any("lock" in line.lower().replace("block", "") for line in lines)


def _in_the_way(symptom: Symptom, locks: list[FileLock], is_database: bool) -> list[FileLock]:
    in_wal_mode = {lock.path.removesuffix(_WAL_INDEX) for lock in locks if lock.path.endswith(_WAL_INDEX)}
    harmless = [each for each in locks if each.path.removesuffix(_WAL_INDEX) in in_wal_mode and not each.is_exclusive]
    # A lock of its own is in its way only if it has opened that file a second time.
    harmless += (each for each in locks if each.pid == symptom.pid and each.relation == "job" and not is_database)
    return [lock for lock in locks if lock not in harmless]


def _order(lock: FileLock, symptom: Symptom) -> tuple[bool, ...]:
    """Returns a sort key that puts first the lock that is likeliest to be in the way.

    A writer that waits for a reader already holds a lock itself, so the locks of others come first.
    """
    is_close = lock.relation in ("named", "open")
    return not is_close, lock.pid == symptom.pid, lock.relation != "named", lock.is_inherited, not lock.is_exclusive


def _holder(lock: FileLock, symptom: Symptom, run: Run, is_database: bool) -> tuple[str, Frame | None]:
    """Returns the holder's name, and the user's line that it is on.

    The kernel does not tell which thread has the lock.
    """
    working = [(thread, frame) for thread in lock.threads if (frame := user_frame(thread.frames))]
    if lock.pid != symptom.pid:
        is_known = lock.threads or process_with(lock.pid, symptom.process, run)
        label = label_of_pid(lock.pid, symptom.process, run) if is_known else f"{lock.program} (pid {lock.pid})"
        return label, working[0][1] if working else None
    label = f"another {'connection' if is_database else 'descriptor'} of the same process"
    errors = symptom.failure.exceptions if symptom.failure else []
    failed_in = {(frame.function, frame.file) for error in errors for frame in error.frames[-1:]}
    others = [pair for pair in working if pair[0].tid != lock.pid and (pair[1].function, pair[1].file) not in failed_in]
    return (f"{label}, probably on {thread_name(others[0][0])}", others[0][1]) if len(others) == 1 else (label, None)


def _next_step(lock: FileLock, place: Frame | None, *, is_database: bool, is_outside: bool) -> str:
    before = f" before {named(place)}" if place else " first"
    if is_outside:
        return f"wait for pid {lock.pid} or end it; if it is Python, `dbgrun attach {lock.pid}` shows its line"
    if lock.is_inherited:
        return "close that file before forking, or start the workers with `spawn` or `forkserver`"
    if not is_database:
        return f"have the holder close or unlock that file{before}, or give each process a file of its own"
    if lock.is_exclusive:
        return f"commit or roll back the holder's transaction{before}: its first write took the lock"
    return f"fetch all rows or close the holder's cursor{before}, or use `PRAGMA journal_mode=WAL`"
