"""Secrets that follow their name: `token=X`, `"api_key": "X"`, `--password X`, `?sig=X`, `the password is X`.

These are missed: a plain word after an ambiguous name such as `pass:`, and all but the first word of an unquoted
passphrase.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Literal

from debugtool.lazy_regex import lazy_regex
from debugtool.report.redact.secrets.values import (
    QUOTES,
    WORD_QUOTE,
    Candidate,
    Span,
    changes_of_kind,
    is_place,
    is_placeholder,
    is_random,
    is_unlike_words,
    value_span,
)

# A person chooses a password, so it can be any word. A token is generated. What is `doubtful` often means something
# else, as `key` does, and counts only before a random value.
Kind = Literal["password", "token", "doubtful"]

_LONGEST_NAME = 80
_NAME = lazy_regex(
    r"(?<![\w.-])(?=[\w.-]{2})(?=[\w.-]{0,80}?(?i:pass|pw|secret|token|key|cred|cookie|auth|sig|sas|pat|psk|otp|pin|jwt|hmac|sess"
    r"|login|access|code|polic|salt|seed_?phrase|mnemonic|hdnts|verify|pepper|密码|identified|[sa]k\b))[\w.-]*\w"
)
_WORD_START = lazy_regex(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[\s.-]+")
_WORD_BEFORE = lazy_regex(r"([A-Za-z]+) $")

# These match a name in lower case, with `_` between its words.
_PASSWORD = (
    r"pass_?(?:w(?:or)?d|phrase|code)|passw|pswd|(?<!old)pwd|seed_phrase|密码|masterauth"
    r"|(?:store|key|ssh|db|smtp|user|root|admin|bind|require)(?:pass|pw)"
)
_SECRET_KEY = (
    r"(?:api|app|access|secret|private|priv|auth|account|licen[cs]e|encryption|decryption|signing|master|client|admin"
    r"|service|subscription|consumer|shared|session|storage|deploy|hmac|aes|sas|ssh|fernet|wandb|kaggle|openai)_?key"
)
_KINDS: list[tuple[Kind | None, re.Pattern[str]]] = [
    # In language models a token is a piece of text, and compilers and training loops make passes.
    (None, lazy_regex(r"(?:^|_)(?:no|(?:pad|eos|bos|unk|sep|cls|mask|per|max|num)_token$|(?:for|back)ward_pass$)")),
    (
        "doubtful",
        lazy_regex(r"(?:^|_)(?:start|end|stop|next|last|first|new|image|special|unexpected|unknown|current)_token$"),
    ),
    ("password", lazy_regex(rf"(?:{_PASSWORD}|(?:^|_)(?:pass(?:in|out)?|pw))_?\d*$")),
    (
        "token",
        lazy_regex(
            rf"(?:token|secret|credentials?|cookie|authorization|{_SECRET_KEY}(?:_?id|_base|_data)?|secret_(?:id|value)"
            r"|(?:^|_)(?:auth|creds|psk|otp|totp|jwt|pin_code|access_code|auth_?code)|(?:^|url_)sig|_(?:pat|sas|sk)"
            r"|(?:amz|goog|oss|obs|tos|q|hub|access)_signature)_?\d*$"
        ),
    ),
    (
        "doubtful",
        lazy_regex(
            rf"{_PASSWORD}|secret|token(?!iz|s)|credential|{_SECRET_KEY}|signature|hmac|session_?id|sessid"
            r"|(?:key|tokens|keys|(?:^|_)(?:pat|sas|ak|sk|salt|pepper|session|login|mnemonic))$"
        ),
    ),
]
# The name of a place or a property of the secret.
_ABOUT_A_SECRET = lazy_regex(
    r"_(?:file|path|dir|name|type|url|uri|env|stdin|len|length|size|count|ids|index|version|method|py|cpp|cc|h|txt)$"
)
# What a variable is set to where it switches a feature, or stands in for a key that is not needed.
_SETTING = lazy_regex(r"(?i:(?:en|dis)abled?|default|auto|required|optional|always|never|unset|empty|dummy|unused)")
_ABOUT_PASSWORDS = lazy_regex(
    r"_(?:store|hash\w*|encryption|policy|prompt|manager|backend|command|mode|m(?:in|ax)\w*)$"
)
# In a URL's query, whatever the value.
_PARAMETER = lazy_regex(
    r"(?:\w+_)?(?:signature|sign|hmac|access_id|key_pair_id|session_?id)|q_ak|policy|hdnts|tempauth|rlkey"
)

_SIGN = lazy_regex(
    r"""(?P<set>['"]?\]?(?:: ?(?:str|bytes))?[ \t]{0,24}(?:=>|:=|==?|:(?!:)|\uff1a)[ \t]{0,24}"""
    r"(?:\n {1,24}(?![\w-]{1,40}:))?(?:\w{0,9}Str\()?"
    r"""|['"]?,?\s{1,24}['"]?value['"]?: ?|>(?=[^<\s]))"""
    r"""|(?P<item>['"],\s{0,24}|\0 )|(?P<call>\((?=b?['"]))|(?P<space>['"`](?= is | was )\s|[ \t]{1,24})"""
)
_USER_FIRST = lazy_regex(r"""\(?(?:b?(?:"[^"\n]{0,99}"|'[^'\n]{0,99}')|[\w.]{1,99}), ?(?=b?['"])""")
_SCHEME = lazy_regex(r"""b?['"]?(?i:basic|bearer|token|digest|negotiate|ntlm|api-?key|key|bot|sharedkey|splunk) +""")
_DIGITS = lazy_regex(r"(?: is | ?[:=] ?| )(\d{4,10})\b")
_LIST = lazy_regex(r"""\[(b?['"][^\]\n]{1,400})""")
_COOKIES = lazy_regex(r"""[\w.-]{1,64}=[^\s;'"\0]*(?:; ?[\w.-]{1,64}=[^\s;'"\0]*)*""")
# Between a name and its secret in a sentence.
_REMARK = lazy_regex(r"(?:[a-z]{1,16} ){0,3}[a-z]{1,16}: |[(\[<]")
_LINK = lazy_regex(
    r"(?i:(?:(?:for|of|on) (?:(?:the|user|this|that|your) )?(?:\S{1,64} ){0,2}?\S{1,64}?(?=:| is | was ) ?)?"
    r"(?:(?:provided|given|supplied|used|received|found|entered|value|string|here|has|been|set|reset|changed) ?){0,3}"
    r"(?P<verb>(?:is|was|are|be|to|as|equals)\b(?: (?:now|still|set to))?:? |: ?|= ?|-+>? )?)"
)
_GIVEN = lazy_regex(
    r"(?i:\b(?:with|using|use|tried|wrong|bad|invalid|incorrect|(?:login|user(?:name)?) \S+(?: and)?)(?: the)? )$"
)
_REFUSED = lazy_regex(r"\w{1,64}(?: (?:is|was|rejected|refused|denied|for user)\b|\.?$)")
# What follows a secret's name in an error message, where it is not the secret.
_PROSE = lazy_regex(
    r"(?i:[a-z]{3,}(?:ed|ing|ly|ble|tion|ment)|a|an|the|is|was|not|to|too|for|of|in|on|at|and|or|but|from|with|by|as"
    r"|it|its|this|that|your|has|have|does|do|did|must|may|can|cannot|could|should|will|would|if|when|only|also|still"
    r"|in(?:valid|correct|secure)|valid|correct|wrong|bad|empty|blank|unset|set|un(?:known)?|weak|short|long|longer"
    r"|error|failure|mismatch|found|given|sent|used|read|hidden|absent|present|mandatory|optional|necessary|ok|being"
    r"|be|been|are|were|module|database|entry|manager|store|input|string|value|length|strength|here|again|expiry|support|format|type|name|data"
    r"|file|prompt|please|check|field|hash|policy|reset|login|auth|user|token|key|access|permission|str|int|bytes|out)"
)
_LITERAL = lazy_regex(r""""[^"\\\n]*(?:\\.[^"\\\n]*)*"?|'[^'\\\n]*(?:\\.[^'\\\n]*)*'?|#.*|//.*""")


def holds_secret(name: str, value: str) -> bool:
    """Returns whether a variable or an argument with this name and value is a secret."""
    kind, plain = _kind(_plain(name[-_LONGEST_NAME:])), value[:200].removeprefix("b'").strip("'\"")
    return kind is not None and not is_placeholder(plain) and _is_set_to_secret(name, kind, Candidate(plain, True))


def is_secret_variable(name: str, value: str) -> bool:
    """Returns whether an environment variable is a secret.

    Its value is then hidden everywhere, so this asks for more than `holds_secret`.
    """
    plain = _plain(name[-_LONGEST_NAME:])
    kind = _kind(plain)
    if kind is None or is_placeholder(value) or _SETTING.fullmatch(value):
        return False
    if value.startswith("/") and plain.endswith("pwd") and not re.search("db|sql", plain):
        return False  # the shell's working folder, or a copy of it
    if is_place(value) and "://" not in value:
        # One key in 64 that is written in base 64 starts with a slash.
        return is_random(value) and changes_of_kind(value) >= len(value) / 2
    if kind == "doubtful":
        # `SORT_KEY=loss` and `SECRETS_BACKEND=vault` are settings, and `DB_PASSWORD_PROD=walrus` is not.
        is_password = re.search(f"(?:{_PASSWORD})_", plain) and not _ABOUT_PASSWORDS.search(plain)
        return holds_secret(name, value) and bool(is_password or is_unlike_words(value, 8))
    if kind == "token" and plain.endswith("auth"):
        return not value.isalpha() or is_unlike_words(value, 8)  # a word names the method, such as `kerberos`
    return holds_secret(name, value)


def after_names(text: str, *, is_code: bool) -> Iterator[Span]:
    done, code = 0, None
    for match in _NAME.finditer(text):
        if match.start() < done or not (sign := _SIGN.match(text, match.end())):
            continue
        if is_code and code is None:
            # Strings and comments hold prose, URLs and command lines. They are blanked here to tell them from the code.
            code = _LITERAL.sub(lambda literal: "\n" * len(literal[0]), text)
        if span := _secret_after(match, sign, needs_quotes=bool(code and code[sign.end() - 1] != "\n")):
            done = span[1]
            yield span


def _secret_after(match: re.Match[str], sign: re.Match[str], *, needs_quotes: bool) -> Span | None:
    text, name, start = match.string, match[0][-_LONGEST_NAME:], sign.end()
    before = text[max(match.start() - _LONGEST_NAME, 0) : match.start()]
    plain, is_option = _plain(name), name.startswith("-")
    kind = _kind(plain)
    if word := _WORD_BEFORE.search(before[-16:]):
        kind = _kind(f"{word[1].lower()}_{plain}") if plain in ("key", "token", "pass", "phrase", "code") else kind
    if before.endswith(("?", "&")) and sign[0] == "=":
        kind = "token" if _PARAMETER.fullmatch(plain) else kind or ("doubtful" if plain in ("code", "verify") else None)
    if plain == "identified" and text[start : start + 3].upper() == "BY ":
        return value_span(text, start + 3, lambda value: value.is_quoted)
    if plain.endswith(("auth", "login", "credentials")) and (
        user := _USER_FIRST.match(text, match.end() + (sign[0] != "(") * len(sign[0]))
    ):
        return value_span(text, user.end(), lambda _: True) if text[user.start()] == "(" else None
    if plain in ("pin", "otp") and (digits := _DIGITS.match(text, match.end())):
        return digits.span(1)
    has_several = plain != "tokens" and _kind(plain.removesuffix("s")) in ("password", "token")
    if has_several and sign.lastgroup == "set" and (items := _LIST.match(text, start)):
        return items.span(1)
    if kind is None or (sign[0] == ">" and not before.endswith("<")):
        return None

    def read(position: int, is_secret: Callable[[Candidate], bool], closer: str = "") -> Span | None:
        return value_span(
            text, position, lambda value: (value.is_quoted or not needs_quotes) and is_secret(value), closer=closer
        )

    is_set = partial(_is_set_to_secret, name, kind)
    if sign.lastgroup == "set":
        if scheme := _SCHEME.match(text, start, start + 24):
            return read(scheme.end(), lambda _: True) or value_span(text, start, is_set)
        if plain.endswith("cookie") and not needs_quotes and (cookies := _COOKIES.match(text, start)):
            return cookies.span()
        if sign[0].startswith(":") and "=" not in sign[0]:
            return read(start, partial(_follows_colon, name, "doubtful" if before.endswith("/") else kind, sign[0]))
        if "==" in sign[0] and plain == "token":
            return read(start, lambda value: _stands_out(kind, value.text))
        return read(start, is_set, _closer(before, is_option) if sign[0] == "=" else "")
    if is_option:
        return read(start, lambda value: not _is_after_bare_option(value) and is_set(value))
    if sign.lastgroup == "item" and name.isupper():
        return read(start, lambda value: value.is_quoted and not _is_variable(value.text) and is_set(value))
    if sign.lastgroup != "space" or needs_quotes:
        return read(start, lambda value: value.is_quoted and _stands_out(kind, value.text))
    return _in_sentence(text, start, before, plain, kind)


def _in_sentence(text: str, start: int, before: str, plain: str, kind: Kind) -> Span | None:
    if re.search("(?:^|_)pass$", plain):
        kind = "token" if plain == "pass" and _GIVEN.search(before) else "doubtful"
    link = _LINK.match(text, start)
    assert link
    is_announced = bool(link["verb"] or _GIVEN.search(before) or (kind == "password" and _REFUSED.match(text, start)))
    # The token that a parser or a language model speaks of is a plain word.
    may_be_a_word = is_announced and (kind == "password" or (kind == "token" and plain not in ("token", "pass")))
    if span := value_span(text, link.end(), partial(_follows_in_words, kind, may_be_a_word)):
        return span
    remark = _REMARK.match(text, start)
    return remark and value_span(text, remark.end(), lambda value: _follows_remark(kind, value.text))


def _closer(before: str, is_option: bool) -> str:
    """Returns the quote that ends the value, where `name=value` is one word of a list and so can have spaces."""
    if before.endswith(WORD_QUOTE):
        is_script = before.endswith(f"c{WORD_QUOTE} {WORD_QUOTE}") and not is_option
        return "" if is_script else WORD_QUOTE
    return before[-1] if is_option and before[-3:-1] == ", " and before[-1] in QUOTES else ""


def _plain(name: str) -> str:
    return _WORD_START.sub("_", name).lower().strip("_")


@lru_cache(maxsize=4096)
def _kind(plain: str) -> Kind | None:
    if _ABOUT_A_SECRET.search(plain):
        return None
    return next((kind for kind, pattern in _KINDS if pattern.search(plain)), None)


def _is_after_bare_option(value: Candidate) -> bool:
    """Returns whether the value is the next option, or prose as in `pass --token or log in`."""
    return value.text.startswith("-") or (not value.is_quoted and value.text in ("or", "and", "is", "to", "in", "was"))


def _is_variable(word: str) -> bool:
    return bool(re.fullmatch(r"[A-Z]+(?:_[A-Z]+)+", word))


def _is_set_to_secret(name: str, kind: Kind, value: Candidate) -> bool:
    text = value.text
    if kind == "doubtful":
        # As in DB_PASSWORD_PROD.
        is_variable = name.isupper() and re.search(f"{_PASSWORD}|secret|{_SECRET_KEY}", name.lower())
        if name.endswith("_KEY") and is_unlike_words(text, 8):
            return True
        return is_random(text) or bool(is_variable and not (text.isdecimal() or is_place(text)))
    if name.lower() in ("token", "pass", "sig") and (text.isdecimal() and len(text) <= 6):
        return False
    # The shell's working folder, or the file that has the key.
    return not (text.startswith(("/", "~/", "./")) and is_place(text) and (name == "PWD" or kind == "token"))


def _follows_colon(name: str, kind: Kind, sign: str, value: Candidate) -> bool:
    """Returns whether the value after a colon is a secret.

    `token: X` is also how a sentence goes on, and `auth:8080` is a host.
    """
    if not value.is_quoted and (_PROSE.fullmatch(value.text) or (sign == ":" and re.match(r"\d{1,5}\b", value.text))):
        return False
    if name.lower() in ("pass", "auth", "sig") and not value.is_quoted:
        return is_unlike_words(value.text, 6)
    return _is_set_to_secret(name, kind, value)


def _stands_out(kind: Kind, text: str) -> bool:
    return is_random(text) if kind == "doubtful" else is_unlike_words(text, 4 if kind == "password" else 8)


def _follows_remark(kind: Kind, text: str) -> bool:
    """Returns whether X is a secret in `password was rejected: X`, where it is more often a reason or a name."""
    return is_random(text) or (kind != "doubtful" and "/" not in text and is_unlike_words(text, 8))


def _follows_in_words(kind: Kind, may_be_a_word: bool, value: Candidate) -> bool:
    text = value.text
    if value.is_quoted and kind != "doubtful":
        return kind == "password" or (len(text) >= 8 and not (is_place(text) or _is_variable(text)))
    if text[0] in "([{<-":
        return False
    if may_be_a_word:
        return not (_PROSE.fullmatch(text) or is_place(text) or _is_variable(text))
    return _stands_out(kind, text)
