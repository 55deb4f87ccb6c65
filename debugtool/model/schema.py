"""JSON Schemas of the stored run and the JSON report, from the model: `python -m debugtool.model.schema FOLDER`."""

import inspect
import json
import re
import sys
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from debugtool import model
from debugtool.lazy_regex import lazy_regex
from debugtool.model.store import MOST_FRAMES_IN_STACK, MOST_PROCESSES

Schema = dict[str, Any]

_COMMENTED_FIELD = lazy_regex(r"((?:^    # .*\n)+)    (\w+):", re.MULTILINE)
_FORMAT = {"description": "The version of the stored format.", "const": model.FORMAT}
_STACK = {
    "description": "A stack, innermost frame first.",
    "type": "array",
    "items": {"$ref": "#/$defs/Frame"},
    "maxItems": MOST_FRAMES_IN_STACK,
}
_STACK_NUMBER = {"description": "A position in the top-level list `stacks`.", "type": "integer", "minimum": 0}


@cache
def _source_of(name: str) -> str:
    """Returns the source of a struct of the model, whichever of its modules has it."""
    modules = (model, *(module for _, module in inspect.getmembers(model, inspect.ismodule)))
    return inspect.getsource(next(getattr(module, name) for module in modules if hasattr(module, name)))


def _definitions(frames: Schema) -> Schema:
    _, definitions = msgspec.json.schema_components([model.Run, model.Frame], schema_hook=lambda _: dict(frames))
    for name, definition in definitions.items():
        for comment, field in _COMMENTED_FIELD.findall(_source_of(name)):
            lines = (line.removeprefix("    # ") for line in comment.splitlines())
            definition["properties"][field]["description"] = " ".join(lines)
    run = definitions["Run"]
    run["properties"]["format"] = _FORMAT
    run["properties"]["processes"]["maxItems"] = MOST_PROCESSES
    run["required"] += ["format", "verdict", "processes"]
    return definitions


def _document(title: str, root: Schema, frames: Schema) -> Schema:
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": f"{title}, format {model.FORMAT}"}
    return head | root | {"$defs": _definitions(frames)}


def schemas() -> dict[str, Schema]:
    """Returns the schemas of the stored run and of the JSON report, by their file names."""
    parts = {"format": _FORMAT, "stacks": {"type": "array", "items": _STACK}, "run": {"$ref": "#/$defs/Run"}}
    stored = {"type": "object", "properties": parts, "required": list(parts)}
    return {
        f"run-{model.FORMAT}.json": _document("dbgrun stored run", stored, _STACK_NUMBER),
        f"report-{model.FORMAT}.json": _document("dbgrun JSON report", {"$ref": "#/$defs/Run"}, _STACK),
    }


if __name__ == "__main__":
    for file_name, schema in schemas().items():
        Path(sys.argv[1], file_name).write_text(json.dumps(schema, indent=1) + "\n")
