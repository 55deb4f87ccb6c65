"""The manual's links lead somewhere, and it names every option."""

import re
from pathlib import Path

import pytest

from debugtool.cli import SUBCOMMANDS
from debugtool.cli.commands import dbgrun

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links_of(page):
    targets = (target.partition("#") for target in re.findall(r"\]\(([\w./#-]+)\)", page.read_text()))
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in targets]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_pages_and_headings(page):
    links = links_of(page)
    assert [
        (path, anchor) for path, anchor in links if not path.exists() or (anchor and anchor not in anchors_of(path))
    ] == []


def test_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in links_of(PAGES[0])}


@pytest.mark.parametrize("name", SUBCOMMANDS)
def test_every_option_is_in_the_manual(name):
    named = set(re.findall(r"--[\w-]+", "".join(page.read_text() for page in PAGES)))
    options = [param for param in dbgrun.get_command(None, name).params if not getattr(param, "hidden", True)]
    assert [option.opts for option in options if named.isdisjoint(option.opts)] == []
