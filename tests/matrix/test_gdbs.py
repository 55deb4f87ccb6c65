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


def test_unloading_a_runtime(work, build):
    play(work, build, "runtime_that_is_unloaded_and_loaded_again")


@pytest.mark.slow
def test_the_minimal_gdb_has_no_python(work):
    assert "not supported" in work.run(minimal_gdb(), "-nx", "-batch", "-ex", "python print(1)").stderr
