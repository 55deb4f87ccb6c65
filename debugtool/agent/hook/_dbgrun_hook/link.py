"""Messages to dbgrun. Each has a connection of its own, so the job holds no descriptor of ours in between."""

from __future__ import annotations

import os
import sys
from _thread import get_native_id
from posix import getpid, write

from . import tracebacks

TYPE_CHECKING = False
if TYPE_CHECKING:
    import _socket

# dbgrun gives a sign of life every second while it works on a message.
_PATIENCE, _BRIEF_PATIENCE = 5.0, 1.0
# The recorder sends what is written to this descriptor minus one of its `enum waiting`. That way the job's audit hooks
# see no socket, and a message gets out of a sandbox, or of a process that has no descriptor left.
_HOOK_DESCRIPTOR = -0x646267
_ASK_FOR_PID, _ASK_FOR_TID = _HOOK_DESCRIPTOR, _HOOK_DESCRIPTOR - 1
_WAIT, _WAIT_BRIEFLY, _WAIT_FOR_GDB_ONLY, _WAIT_AND_FINISH = range(4)
# The recorder keeps the address out of the environment, and gives it as the name of a folder on the module path.
_from_recorder = [entry.rpartition("/")[2] for entry in sys.path if "/agent/hook/dbgrun-" in entry]
has_recorder = bool(_from_recorder)
_address = _from_recorder[0] if _from_recorder else os.environ.get("DBGRUN_SOCKET", "")
_gave_up = False
_known_as = 0


def is_connected() -> bool:
    return bool(_address)


def has_spoken() -> bool:
    """Returns False in a forked child that has told dbgrun nothing."""
    return _known_as == own_pid()


def _id_in_sandbox(question: int) -> int:
    """Returns an id without the system call that a seccomp filter may forbid, or 0 outside a sandbox."""
    try:
        return write(question, b"") if has_recorder else 0
    except OSError:
        return 0


def own_pid() -> int:
    return _id_in_sandbox(_ASK_FOR_PID) or getpid()


def own_tid() -> int:
    return _id_in_sandbox(_ASK_FOR_TID) or get_native_id()


def keeps_quiet() -> bool:
    """Returns whether the process is in a seccomp sandbox, from which dbgrun expects no word of a healthy exit."""
    return bool(_id_in_sandbox(_ASK_FOR_PID))


def is_traced() -> bool:
    """Returns whether gdb is to attach to every process, as it starts or is forked."""
    return "-traced" in _address


def supervisor() -> int:
    return int(_address.split("-")[1])


def needs_admission() -> bool:
    return "-yama" in _address and not has_recorder


def _is_sandboxed() -> bool:
    """Returns whether this process has a seccomp filter that dbgrun has not, which may end it for opening a socket."""
    with open("/proc/thread-self/status", "rb") as status:
        counts = [int(line.split()[1]) for line in status if line.startswith(b"Seccomp")]
    filters = counts[1] if counts[1:] else any(counts)
    return filters > int(_address.partition("-seccomp")[2].partition("-")[0] or 0)


def _new_socket() -> _socket.socket:
    """Returns a Unix socket that does not have the number of a closed standard stream, where it would get what the job
    writes.
    """
    import _socket

    endpoint = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    if endpoint.fileno() > 2:
        return endpoint
    try:
        return _new_socket()
    finally:
        endpoint.close()


def connect() -> _socket.socket:
    import _socket

    if _is_sandboxed():
        raise PermissionError
    connection = _new_socket()
    try:
        connection.settimeout(_PATIENCE)
        connection.connect("\0" + _address)
        # Once dbgrun is gone, anybody could take its address.
        peer = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
        if int.from_bytes(peer[:4], sys.byteorder) != supervisor():
            raise ConnectionRefusedError
    except BaseException:
        connection.close()
        raise
    return connection


def _encode(message: object) -> bytes:
    # Not JSON: importing it would slow every start, and change which module the job's own `import json` finds.
    return ascii(message).encode() + b"\n"


def send(connection: _socket.socket, message: object) -> None:
    import _socket

    connection.sendall(_encode(message), _socket.MSG_NOSIGNAL)


def answer_on(connection: _socket.socket) -> bytes:
    """Returns the first byte that is no sign of life, or none once dbgrun has closed the connection."""
    while (mark := connection.recv(1)) == b".":
        connection.settimeout(_PATIENCE)
    return mark


def tell(event: str, **facts: object) -> None:
    """Send, and wait until dbgrun has done what the event calls for."""
    _deliver(dict(facts, event=event), _WAIT)


def mention(event: str, **facts: object) -> None:
    """Like `tell`, for what the job does in its ordinary course, which must not wait long for a frozen dbgrun."""
    _deliver(dict(facts, event=event), _WAIT_BRIEFLY)


def tell_of_start(**facts: object) -> None:
    """Only a `multiprocessing` child has anything to tell that dbgrun could not wait for."""
    _deliver(dict(facts, event="hello"), _WAIT if facts.get("multiprocessing") else _WAIT_FOR_GDB_ONLY)


def tell_of_finish() -> None:
    _deliver({"event": "finishing"}, _WAIT_AND_FINISH)


def _deliver(message: dict[str, object], waiting: int) -> None:
    global _known_as, _gave_up
    if _gave_up or not _address:
        return
    _known_as = own_pid()
    try:
        if has_recorder:
            write(_HOOK_DESCRIPTOR - waiting, _encode(message))
            return
        connection = connect()
        try:
            connection.settimeout(_BRIEF_PATIENCE if waiting == _WAIT_BRIEFLY else _PATIENCE)
            send(connection, message)
            answer_on(connection)
        finally:
            connection.close()
    except Exception as error:  # an audit hook of the job's can raise anything
        if tracebacks.is_interruption(error):
            raise
        _gave_up = waiting != _WAIT_BRIEFLY and error.args == ("timed out",)
