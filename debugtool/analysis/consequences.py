"""Telling a failure that only answers another from one that stands by itself."""

import re
from collections.abc import Iterable
from typing import Literal

from debugtool.model import Failure

Echo = Literal["lost_peer", "timeout", "child", "interrupt"]

# Matched against `Type: message`.
_ECHOES: dict[Echo, re.Pattern[str]] = {
    "child": re.compile(
        r"^[\w.]*(ChildFailedError|ProcessRaisedException|ProcessExitedException|CalledProcessError|BrokenProcessPool)\b"
        r"|DataLoader worker \(pid|^RuntimeError: Process \d+ (exited with error code|terminated or timed out)"
        r"|^RuntimeError: Distributed job exited with exception"
    ),
    "interrupt": re.compile(r"^[\w.]*(KeyboardInterrupt|SignalException)\b"),
    "timeout": re.compile(
        r"Timed out waiting \d+ms for|Watchdog caught collective operation timeout|failed to pass monitoredBarrier"
        r"|^[\w.]*Dist(Store|Network)Error: .*(?i:timed? ?out)|wait timeout after \d+ms"
        r"|\bEI000[26]\b"
    ),
    "lost_peer": re.compile(
        r"Connection (closed|reset) by peer|gloo/transport/.*(Read error|Broken pipe|Connection refused|writev)"
        r"|ncclRemoteError|remote process exited|NCCL communicator was aborted|^[\w.]*DistNetworkError\b"
        r"|MPI_ERR_PROC_(FAILED|ABORTED)|ForceStop|FORCE STOP|^(ConnectionResetError|BrokenPipeError|EOFError: ?$)"
        r"|The total number of timed out node is|Launch kernel failed, name:\S*/(AllReduce|AllGather|Broadcast)-op"
    ),
}
# The ranks' calls did not fit together. Whichever rank noticed is no more at fault than its peers.
_MISMATCH = re.compile(
    r"op\.preamble\.length <= op\.nbytes|MPI_ERR_TRUNCATE|Message truncated|Detected mismatch between collectives"
)


def echo_in(type_name: str, message: str) -> Echo | None:
    text = f"{type_name}: {message}"
    return next((echo for echo, pattern in _ECHOES.items() if pattern.search(text)), None)


def echo_of(texts: list[tuple[str, str]]) -> Echo | None:
    """`texts` is a cause chain, last first. Clean-up that fails after an error of the process's own is no echo."""
    echoes = [echo_in(*text) for text in texts]
    if echoes and echoes[0] in ("child", "interrupt"):
        return echoes[0]
    timeouts_and_waits = ("Empty", "_queue.Empty", "queue.Empty")
    roots = [echo for echo, text in zip(echoes, texts, strict=True) if text[0] not in timeouts_and_waits]
    return roots[-1] if roots else None


def failure_echo(failure: Failure) -> Echo | None:
    if failure.throw and not failure.exceptions:
        return echo_in(failure.throw.type, failure.throw.message or "")
    return echo_of([(exception.type, exception.message) for exception in failure.exceptions])


def tells_of_mismatch(messages: Iterable[str | None]) -> bool:
    return any(_MISMATCH.search(message or "") for message in messages)
