"""Finds credentials in text, by their shape or by the name in front of them. Every pattern runs in linear time."""

import re

MASK = "***"

_SHAPES = re.compile(
    r"(?<![A-Za-z0-9_-])(?:"
    r"gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}"  # GitHub, GitLab
    r"|hf_[A-Za-z0-9]{20,}|wandb_v1_\w{20,}|dapi[0-9a-f]{32}|nvapi-[\w-]{20,}"  # model hubs and trackers
    r"|sk-[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}|xox[abeprs]-[\w-]{10,}|pypi-[\w-]{30,}|npm_[A-Za-z0-9]{30,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}|ya29\.[\w-]{20,}|LTAI[A-Za-z0-9]{12,}"  # clouds
    r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"  # JSON web tokens
    r")"
)
_PRIVATE_KEY = re.compile(r"(-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----)(?:[^-]+|-(?!----))*")
_URL_CREDENTIALS = re.compile(r"(?<=://)(?:[^\s/'\"]+|[^\s/:@'\"]{0,64}:(?!\d+/)[^\s:@'\"]{1,200})(?=@)")
_WEBHOOK = re.compile(r"(hooks\.slack\.com/services/|discord\.com/api/webhooks/)[\w/-]+")
_AUTHORIZATION = re.compile(r"\b((?:[Bb]earer|(?i:authorization)['\"]?[:=] ?['\"]?(?:Basic|[Tt]oken)) )[\w.~+/=-]{8,}")
_USER_AND_PASSWORD = re.compile(r"((?<!\S)(?:-u|--user)[ =]['\"]?)[^\s:'\"]{1,64}:[^\s'\"]+")

# A name and what leads to its value: `name=`, `"name": `, `["name"] = `, `name: str = ` or `--name `.
_ASSIGNMENT = re.compile(
    r"(?<![\w-])(?P<name>[\w-]+)(?P<sign>['\"]?\]?(?:: ?str)? {0,4}(?:==?|:(?!:)) {0,4}|['\"], ?| )"
)
_QUOTED = re.compile(r"""[bfru]{0,2}(?:"((?:[^"\\\n]|\\.)*)"?|'((?:[^'\\\n]|\\.)*)'?)""")
_LITERAL = re.compile(rf"{_QUOTED.pattern}|#.*|//.*")
_BARE = re.compile(r"""[^\s'"&]+""")
_SECRET_NAME = re.compile(
    r"(?:token|secret|passw(?:or)?d|passphrase|credentials?|cookie|(?:^|_)(?:pass|auth|sig)|amz_signature|db_pwd"
    r"|(?:api|access|secret|private|auth|account|license|encryption|signing|wandb)_?key(?:_id)?)$"
)
# In language models a token is a piece of text.
_VOCABULARY = re.compile(r"(?:^|_)(?:pad|eos|bos|unk|sep|cls|mask|start|end|stop|next|last|per|max|first)_token$")
_RANDOM_LOOKING = re.compile(r"(?=[^\d]*\d)[A-Za-z0-9+/=-]{20,}")
_HARMLESS_VALUES = frozenset({"", "None", "True", "False", "true", "false", "null", MASK})


def is_secret_name(name: str) -> bool:
    plain = name[-64:].lower().replace("-", "_")
    return bool(_SECRET_NAME.search(plain)) and not _VOCABULARY.search(plain)


def mask_value(name: str, value: str) -> str:
    """For a variable, an argument or an option whose name is known."""
    is_key = name[-3:].lower() == "key" and _RANDOM_LOOKING.fullmatch(value.strip("'\""))
    return MASK if (is_secret_name(name) or is_key) and value not in _HARMLESS_VALUES else value


def secret_in_word(before: str, word: str) -> str | None:
    """The end of a command's word that is a secret, given the word before it. It may have spaces in it."""
    follows_option = before.startswith("-") and "=" not in before and not word.startswith("--")
    if follows_option and (mask_value(before, word) != word or (before in ("-u", "--user") and ":" in word)):
        return word
    name, _, value = word.partition("=")
    return value if " " not in name and mask_value(name, value) != value else None


def mask_secrets(text: str, *, is_code: bool = False) -> str:
    """In code, only strings and comments are masked: `token=args.token` gives nothing away."""
    text = _PRIVATE_KEY.sub(rf"\1{MASK}", text)
    text = _URL_CREDENTIALS.sub(MASK, text)
    for pattern in (_WEBHOOK, _AUTHORIZATION, _USER_AND_PASSWORD):
        text = pattern.sub(rf"\1{MASK}", text)
    return _mask_assignments(_SHAPES.sub(MASK, text), is_code)


def _mask_assignments(text: str, is_code: bool) -> str:
    pieces, done = [], 0
    # Strings and comments hold prose, URLs and command lines. They are blanked here to tell them from the code.
    code = _LITERAL.sub(lambda literal: "\0" * len(literal[0]), text) if is_code else None
    for match in _ASSIGNMENT.finditer(text):
        name = match["name"]
        if match.start() < done or not (name[-3:].lower() == "key" or is_secret_name(name)):
            continue
        if span := _value_span(text, match, in_code=bool(code and code[match.end() - 1] != "\0")):
            pieces += [text[done : span[0]], mask_value(name, text[span[0] : span[1]])]
            done = span[1]
    return "".join([*pieces, text[done:]])


def _value_span(text: str, assignment: re.Match[str], *, in_code: bool) -> tuple[int, int] | None:
    name, sign = assignment["name"], assignment["sign"]
    is_option = name.startswith("-")
    if quoted := _QUOTED.match(text, assignment.end()):
        # Of `"a", "b"` only an option or a variable such as HF_TOKEN is followed by its value.
        return quoted.span(quoted.lastindex or 0) if "," not in sign or is_option or name.isupper() else None
    if in_code or "," in sign or (sign == " " and not is_option):
        return None
    bare = _BARE.match(text, assignment.end())
    if bare is None or bare[0].startswith("{") or (sign == " " and bare[0].startswith("-")):
        return None
    return bare.span()
