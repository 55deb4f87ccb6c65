"""What Ascend's errors mean, and what to do next."""

import re
from typing import Literal, NamedTuple

from debugtool.lazy_regex import lazy_regex

# A bare number may be a pid, a task's id or a size.
_AS_RESULT = r"(?i:code|result|ret|error|err|errno|status|failed)\W{0,4}(?:is\W{1,2})?"


class ErrorCode(NamedTuple):
    name: str
    pattern: re.Pattern[str]
    meaning: str
    # None where the code says nothing about whose fault it is.
    stance: Literal["cause", "victim"] | None
    # The module whose next step applies, whichever one printed the line.
    module: str | None


def _code(
    name: str, meaning: str, stance: Literal["cause", "victim"] | None, module: str | None = None, words: str = ""
) -> ErrorCode:
    """Returns an entry of `CODES`. `words` is how the log puts the error where it leaves the code out."""
    spelled = rf"{_AS_RESULT}{name}\b" if name.isdecimal() else rf"\b{name}\b"
    return ErrorCode(name, lazy_regex(f"{spelled}|{words}" if words else spelled), meaning, stance, module)


UCE_CODES = (
    _code("507053", "an uncorrectable error in the device's memory (UCE)", "cause", "hardware"),
    _code("507054", "a multi-bit ECC error in the device's memory (UCE)", "cause", "hardware"),
    _code("UCEError", "an uncorrectable error in the device's memory", "cause", "hardware", r"\bUCE ?(?i:error)"),
)
STOPPED = _code(
    "ForceStop",
    "the device's tasks were stopped by force",
    "victim",
    "stopped",
    rf"ForceStop|FORCE STOP|{_AS_RESULT}107022\b",
)
CODES = (
    _code(
        "EI0002",
        "a notify wait timed out, so a peer did not reach the same collective in time",
        "victim",
        "HCCL",
        r"taskType:?\[Notify Wait\]|(?i:notify wait time)|\[TaskExecStage\]\[Timeout\]",
    ),
    _code("EI0004", "the rank table is not valid", "cause", "HCCL"),
    _code("EI0005", "the arguments of a collective differ across ranks", "cause", "HCCL"),
    _code("EI0006", "setting up a socket to a peer timed out", "victim", "HCCL", r"(?i:get socket timeout)"),
    ErrorCode(
        "EI9999",
        lazy_regex("hccl fftsplus task timeout"),
        "an HCCL task timed out, so a peer did not reach the same collective in time",
        "victim",
        "HCCL",
    ),
    _code("EJ0001", "HCCP did not start, often because an earlier job still holds the device", "cause", "HCCP"),
    _code("EL0004", "the device is out of memory", "cause", "memory"),
    _code("EZ9999", "an inner error, whose cause is on the lines after it", None),
    STOPPED,
    *UCE_CODES,
)

_VERSIONS = "Check that the driver, the firmware, CANN and the framework are versions that belong together."
_SET_UP = "Check the device's set-up, and with `npu-smi info` that no other process holds it."
NEXT_STEPS = {
    "GE": "GE builds and verifies the graph, so look at the network script: the operator, shape or type named here.",
    "RUNTIME": _SET_UP,
    "HCCL": "Run on one device: if that works, the fault is in collective communication. "
    "Check that all ranks make the same calls, then the rank table and the links between devices.",
    "HCCP": "End what is left of earlier jobs on this device, then check its network port with `hccn_tool`.",
    "DRV": _VERSIONS,
    "system": _VERSIONS,
    "ASCENDCL": "A call into CANN failed: look for an earlier error from RUNTIME, GE or DRV. " + _SET_UP,
    "APP": "The framework wrote this line: look at the Python backtrace.",
    "memory": "Use a smaller batch or model, and check with `npu-smi info` that no other process holds the device.",
    "hardware": "Check the device's health with `npu-smi info`, and resume from a checkpoint on another device.",
    "stopped": "Look at the rank that had the UCE.",
}
OTHER_MODULE = "Start from the first of these lines; later errors usually follow from it."
CHECK_LINK = "Check the ports at both ends with `hccn_tool -i DEVICE -link -g`, and that the other host stayed up."
WITHOUT_COLLECTIVES = (
    "No collective was inserted, so the ranks train apart. "
    "Check that the script turns on distributed training and uses the distributed optimizer."
)
# By the operators that data-parallel training needs in GE's graphs.
WITHOUT_OPERATOR = {
    "HcomAllReduce": "Check that the script uses the distributed optimizer, which sums the gradients across ranks.",
    "HcomBroadcast": "Check that the ranks start from the same weights: by a broadcast, one seed or one checkpoint.",
}
SYSTEM_ERROR = lazy_regex(r"(?i)\bsystem error")
