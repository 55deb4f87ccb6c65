"""Passwords that a program takes by a short option or by position, in a command line or a printed list of arguments."""

import re
from collections.abc import Iterator
from functools import partial

from debugtool.lazy_regex import lazy_regex
from debugtool.report.redact.secrets.values import (
    QUOTES,
    WORD_QUOTE,
    Candidate,
    Span,
    is_place,
    is_unlike_words,
    value_span,
)

# What stands between two words: a space, or the quotes and the comma of a list.
_GAP = r"""(?:['"\0]?,?(?:[ \t]|\\\n){1,24}|['"],)"""
_NEXT = rf"""{_GAP}['"\0]?"""
# Each program's letters that take a secret. Where there are none, `-p` is known to mean something else.
_LETTERS = {
    r"mysql\w*|mariadb[\w-]*|mydumper|myloader|mongo(?:sh|dump|restore|import|export|stat|top|files)?": "p",
    r"sshpass|cqlsh|beeline|cypher-shell|rabbitmqadmin|twine|rdesktop": "p",
    r"7z[azr]?|(?:un)?rar|ncftp\w*|user(?:add|mod)": "p",
    # As of docker, helm, az and oc.
    r"login": "p",
    r"sqlcmd|bcp|[iot]sql|ipmitool|mosquitto_[ps]ub|(?:un)?zip|mssql-cli": "P",
    r"(?:redis|valkey|keydb)-(?:cli|benchmark)": "a",
    r"ldap(?:search|add|modify|delete|whoami|compare|modrdn)|vsql": "w",
    r"ldappasswd": "was",
    r"openssl": "kK",
    r"ssh-keygen": "NP",
    r"snmp(?:get|walk|set|bulkwalk)": "cAX",
    r"(?:oss|obs)util(?:64)?": "ikt",
    r"influx": "pt",
    r"gsql": "W",
    r"mkdir|cp|ssh|scp|rsync|ps|gdb|strace|perf|srun|sbatch|salloc|sinfo|squeue|pytest|psql|pg_\w+|docker|podman"
    r"|conda|mamba|micromamba|virtualenv|uv|cargo|patch|tar|taskset|nc|netstat|dbgrun|py-spy|bsub|qsub|torchrun": "",
}
# By position, or as the second half of a word. The value follows the match.
_WORD = r"""[^\s'"\0,|;&]{1,200}"""
_READS_A_SECRET = "--password-stdin|sudo -S|chpasswd|kinit|--with-token"
_BEFORE_SECRET = lazy_regex(
    rf"(?<![\w.-])(?=\w\w)(?:(?:wandb|vault|swanlab){_NEXT}login(?:{_NEXT}--\w+(?:={_WORD})?){{0,4}}{_GAP}(?!['\"\0]?-)"
    rf"|htpasswd{_NEXT}-\w{{0,4}}b\w{{0,4}}{_NEXT}{_WORD}{_NEXT}{_WORD}{_GAP}"
    rf"|mc{_NEXT}alias{_NEXT}set(?:{_NEXT}{_WORD}){{3}}{_GAP}"
    rf"|(?:sqlplus|expdp|impdp|sqlldr){_NEXT}(?:-\w{_NEXT})?\w{{1,64}}/"
    rf"|(?:xfreerdp\d?(?:{_NEXT}{_WORD}){{0,8}}?{_NEXT}/p:|(?:un)?rar(?:{_NEXT}{_WORD}){{0,4}}?{_NEXT}-hp)"
    rf"|(?:echo|printf) (?:-n )?(?=\S{{1,200}} ?\|[^|\n]{{0,200}}?(?:{_READS_A_SECRET})))"
)
_PAIR = lazy_regex(
    rf"""(?<![^\s'"\0])(?:-[uUa]|--(?:proxy-)?user)(?:{_NEXT}|=['"]?|(?=\w))(?=[\w.@\\/-]{{1,64}}[:%,](?!//|\d+\b|\s))"""
)
_EVENT = lazy_regex(
    r"""(?P<end>(?<!\\)\n|[;|] |&&)|(?<![^\s'"`\0\[])(?:(?P<user>--user(?:name)?\b)|-(?P<letter>[A-Za-z]))"""
    + r"|(?<![\w.-])(?=\w\w)(?:"
    + "|".join(f"(?P<program{number}>{names})" for number, names in enumerate(_LETTERS))
    + r""")(?=[\s'"\0])"""
)
_GAP_PATTERN = lazy_regex(_GAP)
_LETTERS_BY_GROUP = {f"program{number}": letters for number, letters in enumerate(_LETTERS.values())}
# `python -u` names no user.
_USER_OPTION = lazy_regex(rf"""{_NEXT}(?![\w./-]{{0,200}}\.py\b|-)""")


def in_commands(text: str) -> Iterator[Span]:
    done = 0
    for match in _BEFORE_SECRET.finditer(text):
        if match.end() >= done and (span := value_span(text, match.end(), partial(_is_argument, match))):
            done = span[1]
            yield span
    if "-" in text:
        yield from _users_with_passwords(text)
        yield from _after_letters(text)


def _is_variable(before: re.Match[str], value: Candidate) -> bool:
    """Returns whether the value is a variable, as in `run(["sshpass", "-p", args.password])`."""
    return before[0].rstrip().endswith(",") and not value.is_quoted


def _is_argument(before: re.Match[str], value: Candidate) -> bool:
    """Returns whether the value is a real argument. `wandb login failed` names the command, and does not run it."""
    is_prose = "login" in before[0] and not value.is_quoted and re.fullmatch("[a-z]{1,12}", value.text)
    return not (is_prose or _is_variable(before, value))


def _users_with_passwords(text: str) -> Iterator[Span]:
    """Yields the passwords in curl's `-u user:password`, Samba's `-U user%password` and lftp's `-u user,password`."""
    done = 0
    for match in _PAIR.finditer(text):
        closer = match[0][-1] if match[0][-1] in QUOTES else ""
        is_list = match[0].startswith("-a") and not re.search(
            r"\bhttps?\b", text[max(match.start() - 80, 0) : match.start()]
        )
        if (
            match.end() >= done
            and not is_list
            and (span := value_span(text, match.end(), lambda _: True, closer=closer))
        ):
            done = span[1]
            yield span


def _after_letters(text: str) -> Iterator[Span]:
    letters, has_user, done = None, False, 0
    for event in _EVENT.finditer(text):
        if event.start() < done:
            continue
        if event["end"]:
            letters, has_user = None, False
        elif event.lastgroup in _LETTERS_BY_GROUP:
            # A word that takes no secret may as well be the name of a user or a database.
            takes = _LETTERS_BY_GROUP[event.lastgroup or ""]
            letters = takes or letters or ""
        elif event["user"] or event["letter"] in "uU":
            has_user = has_user or bool(event["user"] or _USER_OPTION.match(text, event.end()))
        elif span := _option_value(event, letters, has_user):
            done = span[1]
            # What follows is the command that sshpass runs, or options that take no secret.
            letters = letters and letters.replace(event["letter"], "")
            yield span


def _option_value(option: re.Match[str], letters: str | None, has_user: bool) -> Span | None:
    text, letter, end = option.string, option["letter"], option.end()
    gap = _GAP_PATTERN.match(text, end)

    def is_secret(value: Candidate) -> bool:
        if gap and (value.text.startswith("-") or _is_variable(gap, value)):
            return False
        if letters is not None:
            # openssl's `-keyout` is an option of its own.
            return bool(gap) or letter not in "kKc" or not value.text.isalpha()
        # For a program that is not known, `-p` is as often a port, a path, a partition or a precision.
        if not gap:
            return all(re.search(kind, value.text) for kind in ("[a-z]", "[A-Z]", "[0-9]")) and is_unlike_words(
                value.text, 8
            )
        if is_place(value.text) or not any(map(str.isalpha, value.text)):
            return False
        return has_user or (is_unlike_words(value.text, 7) and not re.fullmatch(r"[a-z0-9]+[_:=,-].*", value.text))

    if letter not in ("pP" if letters is None else letters):
        return None
    if gap:
        return value_span(text, gap.end(), is_secret)
    opening = text[option.start() - 1 : option.start()]
    is_item = opening == WORD_QUOTE or (opening in QUOTES and text.endswith(", ", 0, option.start() - 1))
    return value_span(text, end + text.startswith("=", end), is_secret, closer=opening if is_item else "")
