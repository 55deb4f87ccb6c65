"""What a shell script does when one of its commands fails, as far as its source shows.

This is no parser for the shell's language. It knows the usual ways to write each case, and gives None for the rest.
"""

import re
from typing import TYPE_CHECKING, NamedTuple

from debugtool.knowledge.names import base_name
from debugtool.lazy_regex import lazy_regex

if TYPE_CHECKING:
    from debugtool.model import OnFailure

_HERE_DOCUMENT = lazy_regex(r"(<<-?\s*['\"]?(\w+)['\"]?[^\n]*\n).*?^\s*\2$", re.DOTALL | re.MULTILINE)
_TOKEN = lazy_regex(
    r"""\#[^\n]*
    | (?P<operator> \|\| | && | \|&? | ;;? | &(?!>) | [\n()] )
    | (?P<word> (?: '[^']*' | "(?:\\.|[^"\\])*" | \\. | [<>]& | &> | \$\{[^}]*\} | [^\s;&|()'"\\] )+ )""",
    re.VERBOSE | re.DOTALL,
)
_KEYWORDS = ("if", "elif", "then", "else", "fi", "!", "{", "}", "do")
_ENDS_OF_BLOCKS = ("fi", "}", "done", "esac", "else", "elif")
# A branch with only these commands neither ends the script nor keeps the failure for later.
_HARMLESS = lazy_regex(r"true|:|echo|printf|continue|pip[\d.]*|uv|conda")


class _Command(NamedTuple):
    words: list[str]
    # The operators up to the next command.
    then: list[str]

    @property
    def program(self) -> str:
        return next((word for word in self.words if word not in _KEYWORDS), "")

    @property
    def operator(self) -> str:
        """Returns the operator that acts on this command's status, also from outside the brackets that the command
        ends.
        """
        return next((operator for operator in self.then if operator != ")"), "\n")


def on_failure(source: str, options: list[str], entry: str, arguments: list[str]) -> "OnFailure | None":
    """Returns what the script does when the command that runs `entry` fails.

    `entry` is a script or the code after `-c`, and `options` are the shell's.
    """
    commands = _commands(source)
    found = {_after(commands, index, options) for index in _places_of(commands, entry, arguments)}
    return found.pop() if len(found) == 1 else None


def _unquoted(word: str) -> str:
    return re.sub(r"""['"\\]""", "", word)


def _commands(source: str) -> list[_Command]:
    commands: list[_Command] = []
    for token in _TOKEN.finditer(_HERE_DOCUMENT.sub(r"\1", source).replace("\\\n", " ")):
        if token["word"]:
            if not commands or commands[-1].then:
                commands.append(_Command([], []))
            commands[-1].words.append(_unquoted(token["word"]))
        elif token["operator"] and commands:
            commands[-1].then.append(token["operator"])
    return commands


def _places_of(commands: list[_Command], entry: str, arguments: list[str]) -> list[int]:
    """Returns the indices of the commands that name `entry` and most of its arguments, or else of those that take what
    they run from a variable.
    """
    name, words = base_name(_unquoted(entry)), set(map(_unquoted, arguments))
    scores = {
        index: len(words.intersection(command.words))
        for index, command in enumerate(commands)
        if name in map(base_name, command.words) and not _HARMLESS.fullmatch(command.program)
    }
    if scores:
        return [index for index, score in scores.items() if score == max(scores.values())]
    return [index for index, command in enumerate(commands) if _runs_a_variable(command)]


def _runs_a_variable(command: _Command) -> bool:
    text = " ".join(word for word in command.words if word not in _KEYWORDS)
    return bool(re.search(r"^\$|(^|[ /])python[\d.]*( -\w)* \S*\$", text))


def _after(commands: list[_Command], index: int, options: list[str]) -> "OnFailure | None":
    first = last = index
    while first and commands[first - 1].operator in ("&&", "|", "|&"):
        first -= 1
    while commands[last].operator in ("&&", "|", "|&") and commands[last + 1 :]:
        last += 1
    rest, operator = commands[last + 1 :], commands[last].operator
    if _opens_branch(commands[first]):
        return _in_branch(rest, "fi", is_for_failure="!" in commands[first].words[:3])
    if operator == "||" and rest:
        end = "}" if rest[0].words[0] == "{" else ")" if "(" in commands[last].then else None
        return _in_branch(rest, end, is_for_failure=True) if end or rest[0].operator not in ("&&", "||") else None
    if operator == "&" or {"while", "until", "!"} & set(commands[first].words[:2]):
        return None
    if rest and _reads_status(rest[0]) and rest[0].program != "echo":
        return _after_reading_status(rest)
    is_piped = commands[index].operator in ("|", "|&")
    if is_piped and not any("pipefail" in words for words in (options, *(each.words for each in commands[:index]))):
        return "ignores"
    is_last = all(each.words in (["fi"], ["esac"]) for each in rest) or rest[0].words == ["exit"]
    if is_last or (commands[index].operator != "&&" and _exits_on_error(commands[:index], options)):
        return "exits"
    return None if rest[0].words[0] in _ENDS_OF_BLOCKS or ")" in commands[last].then else "ignores"


def _reads_status(command: _Command) -> bool:
    return any("$?" in word or "PIPESTATUS" in word for word in command.words)


def _opens_branch(command: _Command) -> bool:
    return bool({"if", "elif"} & set(command.words[:2]))


def _after_reading_status(rest: list[_Command]) -> "OnFailure | None":
    """Returns what a script does that goes on with `if [ $? -ne 0 ]; then ...` or `status=$?; ...; exit $status`."""
    if _opens_branch(rest[0]):
        return _in_branch(rest[1:], "fi", is_for_failure=False)
    name = rest[0].words[-1].removesuffix("=$?").lstrip("$")
    ending = next((command.words for command in rest if command.program == "exit"), None)
    return "exits" if ending in (["exit", f"${name}"], ["exit", f"${{{name}}}"]) else None


def _in_branch(commands: list[_Command], end: str | None, *, is_for_failure: bool) -> "OnFailure | None":
    """Returns what a branch does about the failure.

    The branch is the first command, or all up to `end`. Unless it `is_for_failure`, an exit may be for success.
    """
    branch = []
    for command in commands:
        if command.words[0] == end:
            break
        branch.append(command)
        if end is None or end in command.then:
            break
    if any(map(_opens_branch, branch)):
        return None
    acting = [command for command in branch if not _HARMLESS.fullmatch(command.program or "true")]
    if is_for_failure and any(command.program == "exit" for command in acting):
        return "exits"
    # A variable, such as `failed=1` or `has_flash=0`, may or may not decide the script's status later.
    only_sets = all(re.fullmatch(r"export|\w+=[^$]*", command.program) for command in acting)
    return "handles" if not acting else "ignores" if only_sets else None


def _exits_on_error(earlier: list[_Command], options: list[str]) -> bool:
    settings = [*options, *(word for command in earlier if command.program == "set" for word in command.words)]
    switches = re.findall(r"(?<!\S)([-+])(?:[a-zA-Z]*e[a-zA-Z]*|[a-zA-Z]*o errexit)(?!\S)", " ".join(settings))
    return switches[-1:] == ["-"]
