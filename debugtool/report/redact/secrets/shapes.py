"""Secrets that show what they are: tokens with their issuer's prefix, private keys, and credentials in URLs."""

import re
from collections.abc import Iterator

from debugtool.lazy_regex import lazy_regex
from debugtool.report.redact.secrets.values import Span, changes_of_kind, is_placeholder

_TOKENS = (
    # Code hosts and package registries
    r"gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|gl(?:pat|ptt|rt|dt|cbt|ft|oas|soat|imt|agent)-[\w.-]{15,}\w",
    r"GR1348941[\w-]{20,}|AT[AC]TT3[\w=-]{30,}|ATBB\w{24,}|pypi-[\w-]{30,}|npm_[A-Za-z0-9]{30,}|rubygems_[0-9a-f]{40,}",
    r"dckr_[po]at_[\w-]{20,}|AKCp[A-Za-z0-9]{40,}|cmVmd[A-Za-z0-9]{40,}|CCIPAT_\w{30,}|bkua_[0-9a-f]{30,}",
    # Models, data and experiment trackers
    r"(?:hf|api_org|gsk|r8|rpa)_[A-Za-z0-9]{20,}|wandb_v1_\w{20,}|dapi[0-9a-f]{32}(?:-\d)?|nvapi-[\w-]{20,}",
    r"sk-[\w-]{20,}|(?:xai|pplx|tvly)-[A-Za-z0-9-]{30,}|(?:pcsk|lsv2_[ps][tk]|tgp_v1|KGAT)_[\w-]{24,}|ABSK[\w+/=]{40,}",
    # Clouds: AWS, Google, Azure, Alibaba, Tencent, Volcengine, DigitalOcean, Yandex, Heroku, Fly
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}|(?:IQoJb3JpZ2lu|FwoGZXIvYXdz)[A-Za-z0-9+/=]{20,}",
    r"AIza[\w-]{30,}|ya29\.[\w.-]{19,}[\w-]|GOCSPX-[\w-]{20,}|1//0[\w-]{30,}|GOOG1[A-Z0-9]{30,}",
    r"[\w~.]{3}\dQ~[\w~.-]{31,34}|LTAI[A-Za-z0-9]{12,}|AKID[A-Za-z0-9]{28,}|AKLT[\w-]{30,}|do[opr]_v1_[0-9a-f]{40,}",
    r"AQVN[\w-]{35,}|HRKU-[\w-]{30,}|fo1_[\w-]{40,}",
    # Stores of secrets, and infrastructure
    r"hv[sbr]\.[\w-]{20,}|AGE-SECRET-KEY-1[A-Z0-9]{40,}|ops_eyJ[\w+/=]{40,}|dp\.(?:pt|st|sa)\.[\w.]{39,}\w",
    r"[A-Za-z0-9]{14}\.atlasv1\.[\w=-]{40,}|pul-[0-9a-f]{40}|tskey-[\w-]{20,}|sha256~[\w-]{40,}|pnu_[A-Za-z0-9]{30,}",
    r"gl(?:sa|c)_[\w+/=]{30,}|sntry[su]_[\w+/=]{30,}|NRA[KI]-[A-Z0-9]{27}|PMAK-[0-9a-f-]{50,}|sbp_[0-9a-f]{40}",
    # Messages and payments
    r"xox[abeprs]-[\w-]{10,}|xapp-\d-[\w-]{20,}|SG\.[\w-]{20,24}\.[\w-]{30,}|(?:bot)?\d{8,10}:AA[\w-]{30,}",
    r"[sr]k_(?:live|test|prod)_\w{16,}|whsec_[A-Za-z0-9]{24,}|shp(?:at|ca|pa|ss)_[0-9a-f]{32}|lin_api_\w{30,}",
    # JSON web tokens, and the hashes of passwords
    r"eyJ(?:(?![_-]eyJ)[\w-]){8,}\.[\w-]{8,}(?:\.[\w-]+){0,3}|\$(?:2[aby]|[56y]|argon2id?)\$[\w$./+=,]{30,}",
)
# The secret is each pattern's one group. A pattern is tried only on text that has the word in front of it.
_PATTERNS = [
    (word, lazy_regex(pattern))
    for word, pattern in (
        ("", rf"(?<![A-Za-z0-9_-])(?=\S{{14}})({'|'.join(_TOKENS)})"),
        ("-----BEGIN", r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----((?:[^-]+|-(?!----))*)"),
        ("@", r"://([^\s/'\"\0]+|[^\s/:@'\"\0]{0,64}:(?!\d+/)[^\s:@'\"\0]{1,200})(?=@)"),
        ("...", r"://([^\s/:@'\"\0\[]{1,64}:(?!\d+\.)[^\s/@'\"\0]{1,200})(?=\.\.\.)"),
        ("@", r"(?<![\w.:/@+-])(?!mailto:)[\w.-]{1,64}:((?!//)[^\s:@/'\"\0]{4,200})@(?!sha\d+:)[A-Za-z0-9]"),
        ("jdbc:", r"jdbc:oracle:\w{1,8}:\w{1,64}/([^\s@]{1,200})@"),
        ("earer ", r"\b[Bb]earer ((?![a-z]{1,15}\b(?![.~+/=-]\w))[\w.~+/=-]{8,})"),
        ("hooks.", r"hooks\.(?:slack\.com/(?:services|workflows|triggers)|zapier\.com/hooks/catch)/([\w/-]+)"),
        ("hook", r"(?:discord(?:app)?\.com/api/webhooks|office\.com/webhook(?:b2)?|/bot/v2/hook)/([\w/@-]+)"),
        ("hook", r"/(?:web)?hooks?/(?=[A-Za-z-]{0,20}\d)([\w-]{20,})"),
        # Oracle's signed URLs have the secret in their path.
        ("/n/", r"/p/([\w+=%-]{20,})/n/"),
    )
]
# As in the pytest id `test_upload[eu-TOKEN]`, or in the file name `model_TOKEN.bin`.
_JOINED_TOKEN = lazy_regex(rf"(?<=[_-])(?=\S{{14}})(?:{'|'.join(_TOKENS)})")
_WORD = lazy_regex(r"[A-Z]?[a-z]{3,}")
_UNPRONOUNCEABLE = lazy_regex(r"(?i:[^aeiouy]{5}|^[^aeiouy]+$)")
# After `_` or `-` it is part of a mangled name, or a hash with its algorithm in front.
_BASE_64 = lazy_regex(r"(?<![\w+/-])(?<!sha\d{3}[=:])[A-Za-z0-9+/]{32,}={0,2}")
_FOLDER = lazy_regex(r"(?:^|/)[a-z]{3,}/")


def by_shape(text: str) -> Iterator[Span]:
    for word, pattern in _PATTERNS:
        if word in text:
            yield from (match.span(1) for match in pattern.finditer(text) if not is_placeholder(match[1]))
    yield from (match.span() for match in _JOINED_TOKEN.finditer(text) if _has_generated_part(match[0][:200]))
    yield from (match.span() for match in _BASE_64.finditer(text) if _is_random_base_64(match[0][:200]))


def _has_generated_part(token: str) -> bool:
    """Returns whether a part of the token looks random.

    Inside a longer name a prefix is often chance, as in `train-sk-learn-baseline-on-all-features`.
    """

    def is_generated(part: str) -> bool:
        in_words = sum(len(word) for word in _WORD.findall(part) if not _UNPRONOUNCEABLE.search(word))
        return len(part) >= 8 and not part.isdecimal() and in_words < 0.7 * len(part)

    return any(map(is_generated, re.split(r"[_.-]", token)))


def _is_random_base_64(run: str) -> bool:
    """Returns whether the text looks like a key in base 64.

    Hexadecimal numbers, such as the hash of a commit, have one case only.
    """
    letters = re.sub("[^A-Za-z]", "", run)
    is_mixed = min(sum(map(str.isupper, letters)), sum(map(str.islower, letters))) >= len(letters) / 5 > 0
    return is_mixed and changes_of_kind(run) >= len(run) / 2 and not _FOLDER.search(run)
