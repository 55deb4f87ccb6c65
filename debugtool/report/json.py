"""The JSON report. It spells out every stack, so for a large job it is made one process at a time."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from debugtool.lazy_regex import lazy_regex
from debugtool.model import Run
from debugtool.model.store import encode_report

_NO_PROCESSES = '\n  "processes": []'
# JSON allows these raw, but a terminal or an editor may act on them.
_ACTIVE = lazy_regex("[\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def json_pieces(run: Run) -> Iterator[str]:
    before, _, after = inert_json(encode_report(replace(run, processes=[]))).partition(_NO_PROCESSES)
    yield before + _NO_PROCESSES[:-1]
    for position, process in enumerate(run.processes):
        text = inert_json(msgspec.json.encode(process, enc_hook=list))
        yield f"{',' if position else ''}\n{text}".replace("\n", "\n    ")
    yield ("\n  ]" if run.processes else "]") + after + "\n"


def inert_json(data: bytes) -> str:
    """Returns the JSON indented, with escapes for whatever a terminal or a CI runner could act on."""
    text = msgspec.json.format(data, indent=2).decode()
    # A CI runner that logs the report would take this for the start of a command.
    text = text.replace("##[", "##\\u005b")
    if text.isascii() and "\x7f" not in text:
        return text
    return _ACTIVE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
