"""Old and new gdbs, and one without Python."""

import pytest
import supplies
from scenarios import SCENARIOS

pytestmark = pytest.mark.slow


def minimal_gdb():
    return supplies.debian(supplies.DEBIAN_ARCHITECTURE, *supplies.SMALL_SYSTEM) / "usr/bin/gdb"


GDBS = {
    "system": lambda: supplies.need("gdb"),
    "without-python": minimal_gdb,
    "9": lambda: supplies.conda("gdb=9.2") / "bin/gdb",
    "12": lambda: supplies.conda("gdb=12") / "bin/gdb",
    "newest": lambda: supplies.conda("gdb") / "bin/gdb",
}


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize("gdb", GDBS)
def test_scenario(work, build, gdb, name):
    work.environment["DBGRUN_GDB"] = str(GDBS[gdb]())
    work.copy(build("matrix/steps.cpp"))
    work.copy(build("matrix/shapes.cpp"))
    SCENARIOS[name](work)


def test_the_minimal_gdb_has_no_python(work):
    assert "not supported" in work.run(minimal_gdb(), "-nx", "-batch", "-ex", "python print(1)").stderr
