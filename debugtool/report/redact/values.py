"""Masking the secrets that the job has not printed itself, as a run is made and before its verdict can quote them.

A terminal is often a CI log. The job prints the error that ends it there anyway, but not its variables, and not the
errors that it has caught.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice

from msgspec.structs import replace

from debugtool.knowledge.values import holders_of_values
from debugtool.lazy_regex import lazy_regex
from debugtool.model import PythonException, Run, Throw, Value
from debugtool.report.redact.secrets import find_in_list, find_secrets, masked, merged
from debugtool.report.redact.secrets.names import holds_secret
from debugtool.report.redact.secrets.values import MASK
from debugtool.report.redact.secrets.variables import VariableSecrets, secrets_in

# A string as Python or gdb quotes it, with only those escapes that both have.
_STRING = lazy_regex(r"""(['"])(?:(?!\1)[^\\]|\\[\\'"nrtxuU0-3])*\1""")
# Too short to be a key, or a fraction. Among 10,000 ranks most distinct values are such numbers.
PLAIN_NUMBER = lazy_regex(r"-?(?:\d{1,7}|\d+\.\d+(?:e[-+]\d+)?)")


def mask_values(run: Run, variables: Iterable[tuple[str, str]] = ()) -> None:
    """Changes the run. `variables` are the names and values of the job's environment, while it can be read."""
    holders = [holder for holder in holders_of_values(run) if holder.values]
    errors = list(_unprinted_errors(run))
    if not (holders or errors):
        return
    values = {value for holder in holders for value in holder.values if not value.is_summary}
    of_variables = [secret for name, text in set(variables) for secret in secrets_in(name, text)]
    # What is known for a secret in `password` or in the command is one in any other variable too.
    quoted = {(value.name, value.text) for value in values if "'" in value.text or '"' in value.text}
    in_values = [secret for name, text in quoted for secret in _secrets_of(name, text)]
    words = zip(run.command, find_in_list(run.command), strict=True)
    in_command = [word[start:end] for word, spans in words for start, end in spans]
    known = VariableSecrets([*run.secrets, *of_variables, *in_values, *in_command])
    clean = cache(lambda name, text: without_secrets(name, text, known))
    changes: dict[Value, Value] = {
        value: replace(value, text=text) for value in values if (text := clean(value.name, value.text)) != value.text
    }
    for holder in holders if changes else ():
        holder.values = tuple(changes.get(value, value) for value in holder.values)
    clean_message = cache(lambda text: masked(text, merged([*find_secrets(text), *known.find(text)])))
    for error in errors:
        if error.message:
            error.message = clean_message(error.message)


def _unprinted_errors(run: Run) -> Iterator[PythonException | Throw]:
    """Yields the errors that the program caught or that a task keeps until it is awaited, with their throws."""
    for process in run.processes:
        exceptions = [exception for handling in process.handling for exception in handling.exceptions]
        exceptions += (task.error for task in process.tasks if task.error)
        if process.failure and process.failure.handled:
            exceptions += process.failure.exceptions
        yield from exceptions
        for throw in [*(exception.throw for exception in exceptions), *(caught.first for caught in process.caught)]:
            while throw:
                yield throw
                throw = throw.earlier


def without_secrets(name: str, text: str, known: VariableSecrets | None = None) -> str:
    """Returns the text of a variable's value with its secrets masked."""
    if is_named_as_secret(name, text):
        return MASK
    if PLAIN_NUMBER.fullmatch(text):
        return masked(text, known.find(text) if known else [])
    text = _STRING.sub(_masked_string, text)
    return masked(text, merged([*find_secrets(text), *(known.find(text) if known else ())]))


def _masked_string(string: re.Match[str]) -> str:
    """Returns the string literal with its secrets masked.

    Some rules know a secret only in the string itself, without its quotes and escapes.
    """
    with suppress(SyntaxError, ValueError):
        contents: str = ast.literal_eval(string[0])
        if spans := find_secrets(contents):
            return repr(masked(contents, spans))
    return string[0]


def is_named_as_secret(name: str, text: str) -> bool:
    """Returns whether a name such as `password`, `self.token` or `config['api_key']` makes this text a secret."""
    return holds_secret(name.rstrip("'\"]").replace("'", "[").replace('"', "[").rpartition("[")[2], text)


def _secrets_of(name: str, text: str) -> Iterator[str]:
    if is_named_as_secret(name, text):
        yield from (string[0][1:-1] for string in islice(_STRING.finditer(text), 1))
    yield from (text[start:end] for start, end in find_secrets(text))
