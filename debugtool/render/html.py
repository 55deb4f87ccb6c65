"""The report as one page that needs no network. The template, style and script are in page/."""

import base64
import hashlib
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from debugtool.model import ProcessKey, Run
from debugtool.render import figures, stack
from debugtool.render.appendix import WAITS
from debugtool.render.fold import Call, fold
from debugtool.render.outline import group_run, outline
from debugtool.render.processes import group_title
from debugtool.render.words import printable, who

_MOST_GROUPS = 200
_MOST_ROWS = 300
_MOST_WAITS = 40
_PALETTE_SIZE = 8
_LONGEST_TEXT = 20_000


def render_html(run: Run, *, all_frames: bool = False) -> str:
    grouping = group_run(run)
    report = outline(run, grouping, all_frames=all_frames, most_groups=_MOST_GROUPS)
    groups = grouping.all
    numbers = {id(group): number for number, group in enumerate(groups)}
    by_key = {process.key: process for process in (*run.programs, *run.processes)}
    group_of = {member.key: number for number, group in enumerate(groups) for member in group.members}
    in_tree = dict(enumerate([*grouping.culprits, *grouping.peers][:_MOST_GROUPS]))

    def colour(number: int | None) -> str:
        if number is None:
            return "none"
        blamed = len(grouping.culprits)
        return f"blamed{number % 3}" if number < blamed else f"peer{(number - blamed) % _PALETTE_SIZE}"

    def party(keys: Iterable[ProcessKey]) -> tuple[str, int | None]:
        known = [key for key in keys if key in by_key]
        homes = {group_of.get(key) for key in known}
        return who(by_key[key] for key in known), homes.pop() if len(homes) == 1 else None

    style, script = _asset("report.css"), _asset("report.js")
    return _template().render(
        report=report,
        kind=run.verdict.kind,
        rest=[section for section in report.rest if section.title != WAITS],
        cells=figures.rank_cells(groups),
        legend=[(number, group_title(group)) for number, group in in_tree.items() if group.ranks],
        tree=figures.call_tree(in_tree) if len(run.processes) > 1 else [],
        waits=[(party(edge.waiters), edge.call, party(edge.targets)) for edge in run.verdict.waits[:_MOST_WAITS]],
        events=figures.time_line(run, groups),
        colour=colour,
        number_of=lambda group: numbers.get(id(group)),
        members_of=lambda chosen: who(member for number in chosen for member in groups[number].members),
        rows_of=lambda block: fold(block, all_frames=all_frames, limit=_MOST_ROWS),
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _asset(name: str) -> str:
    return (files("debugtool.render") / "page" / name).read_text(encoding="utf-8")


def _inert(value: Any) -> Any:
    return printable(value, _LONGEST_TEXT) if type(value) is str else value


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, finalize=_inert, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals.update(
        Call=Call,
        language=stack.language,
        function_text=stack.function_text,
        place_text=stack.place_text,
        detail_texts=stack.detail_texts,
    )
    return environment.from_string(_asset("report.html.jinja"))
