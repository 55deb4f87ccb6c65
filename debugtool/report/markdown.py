"""The report for an issue or a forum. Job text stands only in code spans and fences, where nothing acts."""

import html
import re
from collections.abc import Callable, Iterable
from dataclasses import replace

from debugtool.knowledge.words import counted, printable
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Run
from debugtool.report.blocks import Outline, Section, Stack
from debugtool.report.outline import group_run, outline
from debugtool.report.stack import Line, StyledText, View
from debugtool.report.text import ORDER, block_lines, plain

# GitHub refuses a body of 65,536 characters; the rest is left for the reporter's own words.
MOST_BYTES = 60_000
_VERDICT_BYTES = 12_000
_FACTS_BYTES = 6_000
_NOTICE_BYTES = 400
_ROW_LIMITS = (80, 30, 12)

# Words and numbers that no Markdown dialect reads as markup, a link, a mention, an emoji or a commit.
_INERT = lazy_regex(r"(?![a-fA-F]{7})[A-Za-z]+(?:['-][A-Za-z]+)*|\d{1,6}(?:[,.-]\d{1,6})*|·|")
_PUNCTUATED = lazy_regex(r"""(["'(]{0,3})(.*?)(["'),.;:]{0,4})""")


def render_markdown(run: Run, *, all_frames: bool = False) -> str:
    report = outline(run, group_run(run), all_frames=all_frames)
    head = _verdict(report)
    tail = _fenced([Line(0, StyledText(f"{name}: "), StyledText(value)) for name, value in report.facts], _FACTS_BYTES)
    room = MOST_BYTES - _NOTICE_BYTES - _bytes(head) - _bytes(tail)
    views = [View(all_frames, rows) for rows in ((None, *_ROW_LIMITS) if all_frames else _ROW_LIMITS)]
    parts = []
    for position, section in enumerate(report.leading):
        # No single backtrace may crowd out the others.
        parts.append(_open(section, views, room // 2, with_order=position == 0))
        room -= _bytes(parts[-1])
    collapsed, shortened, dropped = _collapsed([*report.groups, *report.rest], views, room)
    parts += collapsed
    if shortened or dropped:
        parts.append(_notice(shortened, dropped))
    elif not all_frames:
        parts += _unfolded(report, room - sum(map(_bytes, collapsed)))
    return "".join([head, *parts, tail]).rstrip() + "\n"


def _verdict(report: Outline) -> str:
    paragraphs = [f"**{_prose(report.summary[0])}**", *map(_prose, report.summary[1:])]
    paragraphs += [f"Next: {_prose(report.next_step)}"] if report.next_step else []
    points = [f"- {_prose(point)}\n" for point in report.evidence]
    text = "".join(_within([f"{paragraph}\n\n" for paragraph in paragraphs if paragraph] + points, _VERDICT_BYTES))
    return f"{text.rstrip()}\n\ndbgrun verdict: {_prose(report.standing)}\n\n"


def _open(section: Section, views: list[View], room: int, *, with_order: bool) -> str:
    order = f" · {ORDER}" if with_order and any(isinstance(block, Stack) for block in section.blocks) else ""
    title = f"**{_prose(section.title, 300)}**{order}\n\n"
    for view in views:
        lines = list(block_lines(section.blocks, view))
        if _bytes(title + _fenced(lines)) <= room:
            break
    return title + _fenced(lines, room - _bytes(title))


def _collapsed(sections: list[Section], views: list[View], room: int) -> tuple[list[str], int, int]:
    """Returns the collapsed sections that fit, and how many were shortened and dropped.

    Titles get room before bodies, and early sections before late ones.
    """
    parts: list[str] = []
    for section in sections:
        title = f"{_prose(section.title, 300)}\n\n"
        if _bytes(title) > room:
            break
        parts.append(title)
        room -= _bytes(title)
    shortened = 0
    for position, section in enumerate(sections[: len(parts)]):
        if not section.blocks:
            continue
        room += _bytes(parts[position])
        candidates = (_details(section, view) for view in views)
        if whole := next((text for text in candidates if _bytes(text) <= room), None):
            parts[position] = whole
        else:
            shortened += 1
        room -= _bytes(parts[position])
    return parts, shortened, len(sections) - len(parts)


def _unfolded(report: Outline, room: int) -> list[str]:
    """Returns the first backtrace again with nothing folded, so that a maintainer need not ask for it."""
    if not report.leading:
        return []
    stacks = [block for block in report.leading[0].blocks if isinstance(block, Stack)]
    if not any(frame.kind == "native" for stack in stacks for frame in stack.frames):
        return []
    section = replace(report.leading[0], title="The first backtrace with every frame", blocks=list(stacks))
    text = _details(section, View(all_frames=True, rows=200, width=140))
    return [text] if _bytes(text) <= room else []


def _notice(shortened: int, dropped: int) -> str:
    cuts = [f"the contents of {counted(shortened, 'section')}"] if shortened else []
    cuts += [counted(dropped, "whole section")] if dropped else []
    return f"*Left out to fit an issue: {' and '.join(cuts)}. `dbgrun report --format html` has more.*\n\n"


def _details(section: Section, view: View) -> str:
    title = _words(printable(section.title, 300), lambda word: f"<code>{html.escape(word)}</code>")
    body = _fenced(list(block_lines(section.blocks, view)))
    return f"<details><summary>{title}</summary>\n\n{body}</details>\n\n"


def _fenced(lines: list[Line], room: int | None = None) -> str:
    if not lines:
        return ""
    body = plain(lines)
    fence = "`" * max(3, _longest_backticks(body) + 1)
    if room is not None:
        body = "".join(_within([f"{line}\n" for line in lines], room - 2 * len(fence) - 10))
    return f"{fence}text\n{body}{fence}\n\n"


def _within(pieces: Iterable[str], room: int) -> Iterable[str]:
    cut = "... cut to fit an issue\n"
    for piece in pieces:
        room -= _bytes(piece)
        if room < len(cut):
            yield cut
            return
        yield piece


def _prose(text: str, limit: int = 600) -> str:
    # At the start of a line, `1.` would open a list.
    return re.sub(r"^(\d+)([.)])", r"\1\\\2", _words(printable(text, limit), _code_span))


def _words(text: str, as_code: Callable[[str], str]) -> str:
    """Returns the text with every word that is not plain set as code."""
    words = []
    for word in text.split():
        match = _PUNCTUATED.fullmatch(word)
        opening, core, closing = match.groups() if match else ("", word, "")
        words.append(word if _INERT.fullmatch(core) else opening + as_code(core) + closing)
    return " ".join(words)


def _code_span(text: str) -> str:
    ticks = "`" * (_longest_backticks(text) + 1)
    return f"`{text}`" if len(ticks) == 1 else f"{ticks} {text} {ticks}"


def _longest_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def _bytes(text: str) -> int:
    return len(text.encode())
