"""Old and new gdbs, and one without Python."""

import pytest
import supplies
from scenarios import LIBRARIES, SCENARIOS


def minimal_gdb():
    return supplies.debian(supplies.DEBIAN_ARCHITECTURE, *supplies.SMALL_SYSTEM) / "usr/bin/gdb"


GDBS = {
    "system": lambda: supplies.need("gdb"),
    "without-python": minimal_gdb,
    "9": lambda: supplies.conda("gdb=9.2") / "bin/gdb",
    "12": lambda: supplies.conda("gdb=12") / "bin/gdb",
    "newest": lambda: supplies.conda("gdb") / "bin/gdb",
}


def play(work, build, name):
    for library in LIBRARIES:
        work.copy(build(*library))
    SCENARIOS[name](work)


@pytest.mark.slow
@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize("gdb", GDBS)
def test_scenario(work, build, gdb, name):
    work.environment["DBGRUN_GDB"] = str(GDBS[gdb]())
    play(work, build, name)


@pytest.mark.parametrize(
    "name", ["runtime_that_is_unloaded_and_loaded_again", "throws_of_several_threads_are_counted_by_site"]
)
def test_sample_of_scenarios(work, build, name):
    play(work, build, name)


@pytest.mark.parametrize(
    "gdb", [name if name == "system" else pytest.param(name, marks=pytest.mark.slow) for name in GDBS]
)
def test_registers_come_with_the_stop_at_a_throw(work, build, gdb):
    work.copy(build("matrix/repeats.cpp"))
    commands = work.folder / "commands"
    spy = work.folder / work.write(f'#!/bin/bash\nexec {GDBS[gdb]()} "$@" < <(tee -a {commands})\n', "gdb")
    spy.chmod(0o755)
    job = "import ctypes; ctypes.CDLL('./repeats.so').by_turns(30); 1 / 0"
    result = work.dbgrun("python", "-c", job, env={"DBGRUN_GDB": str(spy)})
    assert sum(caught["count"] for caught in result.report["processes"][0]["caught"]) == 30
    # The failure's own capture asks too.
    assert 1 <= commands.read_text().count("-data-list-register-values") < 10


@pytest.mark.slow
def test_the_minimal_gdb_has_no_python(work):
    assert "not supported" in work.run(minimal_gdb(), "-nx", "-batch", "-ex", "python print(1)").stderr
