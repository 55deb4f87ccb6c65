"""One gdb, spoken to in its machine interface."""

import itertools
import os
import signal
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import cache
from typing import Any

from debugtool.lazy_regex import lazy_regex
from debugtool.target.linux.raw_calls import memfd_create
from debugtool.which import which

SCRIPTS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "gdb_scripts")
INSTALL_HINT = "Install it with `sudo apt-get install gdb`, or without root with `conda install -c conda-forge gdb`."
REPLY_TIMEOUT = 20.0
_EVENTS = (b"*stopped", b"=thread-created", b"=thread-exited", b"=thread-group-exited")
# gdb inherits these blocked. A scheduler signals every process of a job at once, which is when gdb is needed;
# and if dbgrun dies, gdb must outlive its broken pipe to take its breakpoints out.
# It needs SIGCHLD to hear of stops, and its handlers for faults to say that it is crashing.
_SHIELDED = signal.valid_signals() - {signal.SIGCHLD, signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE}
_BARE_RESULT = lazy_regex(r"(\d+)\^(done|running)")
_PLAIN_FIELD = lazy_regex(r',([\w-]+)="([\w -]*)"')
_UNUSED_FIELDS = lazy_regex(r',frame=\{addr="\w+",func="\?\?",args=\[\],arch="[\w:-]+"\}|,stopped-threads=\["\d+"\]')
_PLAIN_NOTICE = lazy_regex(rf"[=*]([\w-]+)(?:{_PLAIN_FIELD.pattern})+")

Payload = dict[str, Any]


class GdbError(Exception):
    pass


def executable() -> str | None:
    path = which(os.environ.get("DBGRUN_GDB", "gdb"))
    return path and os.path.abspath(path)  # gdb runs in another folder


def environment(program: str) -> dict[str, str]:
    """Returns the environment in which to start `program`, which is a gdb or a cuda-gdb."""
    inherited = os.environ.get("LD_LIBRARY_PATH", "")
    return _environment_with(inherited and _library_path_for(program, inherited))


def _environment_with(library_path: str) -> dict[str, str]:
    """Returns gdb's environment.

    The job's Python settings would break gdb's own Python, and a debuginfod server can stall it.
    """
    dropped = ("PYTHON", "DBGRUN_", "LD_PRELOAD", "LD_LIBRARY_PATH")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    if library_path:
        kept["LD_LIBRARY_PATH"] = library_path
    # The empty address keeps a dbgrun around this one from taking gdb's Python for a part of its job.
    return kept | {"DEBUGINFOD_URLS": "", "LC_ALL": "C", "DBGRUN_SOCKET": ""}


@cache
def _library_path_for(program: str, inherited: str) -> str:
    """Returns an LD_LIBRARY_PATH, made of the inherited one's folders, with which this gdb starts.

    The inherited one is meant for the job, and may have an older libstdc++ or libpython than gdb needs. So gdb goes
    without it if it can. A gdb from a module system cannot, and may need one folder of it and be broken by another.
    """
    folders = list(dict.fromkeys(inherited.split(":")))
    all_but_one = (":".join(folder for folder in folders if folder != left_out) for left_out in folders)
    candidates = dict.fromkeys(["", inherited, *all_but_one])
    return next((library_path for library_path in candidates if _starts(program, library_path)), inherited)


def _starts(program: str, library_path: str) -> bool:
    try:
        # Unlike `--version`, this also starts gdb's Python.
        trial = subprocess.run(
            [program, "-nx", "-batch"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=_environment_with(library_path),
            cwd="/",
            start_new_session=True,
            timeout=REPLY_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        return True  # the loader refuses a program at once, so this one is only slow
    except OSError:
        return False
    return trial.returncode == 0


def quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def file_in_memory(name: str, content: bytes) -> str:
    """Returns a path that gdb can open for as long as this process lives."""
    descriptor = memfd_create(name)
    os.write(descriptor, content)
    return f"/proc/{os.getpid()}/fd/{descriptor}"


class Gdb:
    """`on_event` runs on the thread that reads gdb's output, so it must not wait for a reply."""

    def __init__(self, script: str, *options: str) -> None:
        self.on_event: Callable[[str, Payload], None] = lambda name, payload: None
        self.on_exit: Callable[[], None] = lambda: None
        self._tokens = itertools.count(1)
        self._pending: dict[int, tuple[Future[Payload], Callable[[], object]]] = {}
        self._writing = threading.Lock()
        self.ended = threading.Event()
        command = [executable() or "gdb", "-nx", "-q", "--interpreter=mi2", *options, "-ix", f"{SCRIPTS}/{script}"]
        started: Future[subprocess.Popen[bytes]] = Future()
        # gdb is the child of this thread, so the main thread's waitpid never sees it.
        try:
            threading.Thread(target=self._run, args=(command, started), daemon=True).start()
        except RuntimeError as error:
            raise GdbError(f"cannot start {command[0]}: the limit on processes is reached") from error
        self.process = started.result()

    def _run(self, command: list[str], started: "Future[subprocess.Popen[bytes]]") -> None:
        own_mask = signal.pthread_sigmask(signal.SIG_SETMASK, _SHIELDED)
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=environment(command[0]),
                cwd="/",
                start_new_session=True,
            )
        except OSError as error:
            started.set_exception(GdbError(f"cannot start {command[0]}: {error.strerror}"))
            return
        signal.pthread_sigmask(signal.SIG_BLOCK, own_mask)
        started.set_result(process)
        assert process.stdout and process.stdin
        try:
            for line in process.stdout:
                # pygdbmi never returns from a line that is cut off.
                if line.endswith(b"\n"):
                    self._dispatch(line)
        finally:
            self.ended.set()
            self.on_exit()
            with self._writing, suppress(OSError):
                process.stdin.close()
            while self._pending:
                _, (reply, _) = self._pending.popitem()
                reply.set_exception(GdbError("gdb has ended"))
            process.stdout.close()
            process.wait()

    def _dispatch(self, line: bytes) -> None:
        if not (line[:1].isdigit() or line.startswith(_EVENTS)):
            return
        record = _parse(line.decode(errors="backslashreplace").rstrip())
        payload = record["payload"] or {}
        if record["type"] == "notify":
            self.on_event(record["message"], payload)
        elif record["type"] == "result" and (pending := self._pending.pop(record["token"], None)):
            reply, on_success = pending
            if record["message"] == "error":
                reply.set_exception(GdbError(payload.get("msg", "error")))
            else:
                on_success()
                reply.set_result(payload)

    def send(self, command: str, on_success: Callable[[], object] = lambda: None) -> Future[Payload]:
        """Returns the future of the command's result.

        `on_success` runs on the thread that reads gdb's output, before any later line and before the result.
        """
        reply: Future[Payload] = Future()
        assert self.process.stdin
        with self._writing:
            token = next(self._tokens)
            try:
                self._pending[token] = reply, on_success
                if self.ended.is_set():
                    raise BrokenPipeError
                self.process.stdin.write(os.fsencode(f"{token}{command}\n"))
                self.process.stdin.flush()
            except (OSError, ValueError):
                if self._pending.pop(token, None):  # or else the thread that reads has failed it already
                    reply.set_exception(GdbError("gdb has ended"))
        return reply

    def call(self, command: str, timeout: float = REPLY_TIMEOUT) -> Payload:
        return wait_for(self.send(command), timeout)

    def console(self, command: str, context: str = "", timeout: float = REPLY_TIMEOUT) -> None:
        self.call(f"-interpreter-exec {context} console {quoted(command)}", timeout)

    def end_input(self) -> None:
        """gdb then lets go of whatever it traces, and quits."""
        assert self.process.stdin
        with self._writing, suppress(OSError):
            self.process.stdin.close()

    def kill(self) -> None:
        self.process.kill()
        self.ended.wait(REPLY_TIMEOUT)


def _parse(line: str) -> Payload:
    """Returns the record of one line of gdb's output.

    A healthy job's lines are parsed here, because pygdbmi takes 10 ms to import, and 0.2 ms for each thread's notice.
    """
    if match := _BARE_RESULT.fullmatch(line):
        return {"type": "result", "token": int(match[1]), "message": match[2], "payload": None}
    if match := _PLAIN_NOTICE.fullmatch(_UNUSED_FIELDS.sub("", line)):
        return {"type": "notify", "message": match[1], "payload": dict(_PLAIN_FIELD.findall(match[0]))}
    from pygdbmi.gdbmiparser import parse_response

    return parse_response(line)


def wait_for(reply: "Future[Payload]", timeout: float = REPLY_TIMEOUT) -> Payload:
    if not wait([reply], timeout).done:
        raise GdbError(f"gdb did not answer within {timeout:.0f} s")
    return reply.result()
