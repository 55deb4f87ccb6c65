"""The messages of glibc's dynamic loader, and those of Python and numpy about extension modules."""

from debugtool.lazy_regex import lazy_regex

_FILE = r"([^\s:'\"(]+|/[^:\n'\"]+)"

UNDEFINED_SYMBOL = rf"{_FILE}: undefined symbol: ([\w.$]+)"
SYMBOL_VERSION = rf"{_FILE}: symbol ([\w.$]+),? version \S+ not defined in file"
MISSING_VERSION = rf"{_FILE}: version [`']([^']+)' not found \(required by ([^)\n]+)\)"
NOT_OPENED = rf"{_FILE}: (?:cannot open shared object file|invalid ELF header|file too short|wrong ELF class|ELF load)"
STATIC_TLS = rf"{_FILE}: cannot allocate memory in static TLS block"
NOT_MAPPED = rf"{_FILE}: failed to map segment from shared object"
EXECUTABLE_STACK = rf"{_FILE}: cannot enable executable stack"
NO_INIT_FUNCTION = r"does not define module export function \((?:PyModExport_\w+ or )?(PyInit_\w+)\)"
OTHER_PYTHON = r"module was compiled for Python (\d+\.\d+)"
NUMPY_ABI = (
    r"numpy\.\w+ size changed, may indicate|numpy\._?core\.(?:multiarray|umath) failed to import|_ARRAY_API not found"
    r"|compiled (?:using NumPy 1\.x|against (?:NumPy )?(?:C-)?A[BP]I version)"
)
NO_MODULE = r"^No module named '([\w.]+)'|^cannot import name '(\w+)' from"

# Quick to rule out, since every failed exception is tried.
_HINTS = lazy_regex(
    r"undefined symbol|not defined in file|not found \(required|shared object|ELF |too short|static TLS|export function"
    rf"|{OTHER_PYTHON}|{NUMPY_ABI}|{NO_MODULE}"
)


def may_be_load_error(text: str) -> bool:
    return bool(_HINTS.search(text))
