"""The stand-ins behave as the standard library's originals do."""

import dataclasses
import shutil
import threading

import pytest

from debugtool.lean import records
from debugtool.lean.future import Future
from debugtool.lean.programs import which

USES = [
    "Base(1)",
    "Child(1, 'a')",
    "Child(1, 'a', None, [2], time=3)",
    "Child(name='a', pid=1, rank=4)",
    "Child(1)",
    "Child(1, 'a', pid=2)",
    "Child(1, 'a', colour=2)",
    "Base(1, 2)",
    "Child(1, 'a').notes is Child(1, 'a').notes",
    "Child(1, 'a') == Child(1, 'a'), Child(1, 'a') == Child(1, 'b'), Base(1) == Child(1, 'a')",
    "hash(Base(1))",
    "len({Frozen(1), Frozen(1), Frozen(2)})",
    "len({Unique(1), Unique(1)})",
    "replace(Child(1, 'a', time=3), name='b')",
    "replace(Base(1), colour=2)",
]
CLASSES = """
@dataclass
class Base:
    pid: int
    time: float = field(default_factory=float, kw_only=True)

@dataclass
class Child(Base):
    name: str
    rank: "int | None" = None
    notes: list = field(default_factory=list)

@dataclass(frozen=True)
class Frozen:
    start: int

@dataclass(eq=False)
class Unique:
    start: int
"""


def outcome(module, use):
    names = {"__name__": __name__, **{name: getattr(module, name) for name in records.__all__}}
    exec(CLASSES, names)
    try:
        return repr(eval(use, names))
    except TypeError:
        return TypeError


@pytest.mark.parametrize("use", USES)
def test_record_is_like_a_dataclass(use):
    assert outcome(records, use) == outcome(dataclasses, use)


def test_future_gives_what_another_thread_has_set():
    told = []
    good, bad = Future(lambda: told.append("good")), Future(lambda: told.append("bad"))
    with pytest.raises(TimeoutError):
        good.result(0)
    threading.Thread(target=lambda: (good.set_result(42), bad.set_exception(KeyError()))).start()
    assert good.result() == 42
    with pytest.raises(KeyError):
        bad.result()
    assert told == ["good"]


@pytest.mark.parametrize("name", ["tool", "plain", "folder", "here", "none", "./here", "first/tool", ""])
def test_program_is_found_where_shutil_finds_it(name, tmp_path, monkeypatch):
    for folder in ("first/folder", "second"):
        (tmp_path / folder).mkdir(parents=True)
    for file, mode in {"first/tool": 0o644, "second/tool": 0o755, "first/plain": 0o644, "here": 0o755}.items():
        (tmp_path / file).touch(mode)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "first::second")
    assert which(name) == shutil.which(name)
