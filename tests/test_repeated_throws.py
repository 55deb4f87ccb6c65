"""The short cuts that make a throw cheap change neither the job nor the report."""

import contextlib
import glob
import os

import pytest
from harness import DBGRUN, read_until, wait_until


def caught(result):
    return {(entry["type"], entry["count"]) for entry in result.report["processes"][0].get("caught", ())}


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="x86-64 assembly")
@pytest.mark.parametrize(("first", "calls"), [("endbr64", 20), ("incl calls(%rip)", 40)])
def test_instruction_under_the_breakpoint_is_skipped_only_if_it_does_nothing(work, build, first, calls):
    work.copy(build("counting_runtime.cpp", f'-DFIRST="{first}"', "-Wl,--as-needed"))
    job = work.write("""
        import ctypes
        throw = ctypes.CDLL("./counting_runtime.so")["__cxa_throw"]
        print([throw(0, 0) for _ in range(20)][-1])
        raise SystemExit(3)
    """)
    result = work.dbgrun("python", job)
    assert (result.status, result.stdout) == (3, f"{calls}\n")
    assert [count for _, count in caught(result)] == [20]


def test_class_is_read_again_when_another_library_takes_its_address(work, build):
    for kind in ("Alpha", "Omega"):
        os.rename(work.folder / work.copy(build("matrix/repeats.cpp", f"-DKIND={kind}")), work.folder / f"{kind}.so")
    job = work.write("""
        import _ctypes, ctypes
        ctypes.CDLL("libstdc++.so.6")
        for kind in ("Alpha", "Omega"):
            library = ctypes.CDLL(f"./{kind}.so")
            library.throw_own_kind()
            print(ctypes.cast(library.throw_own_kind, ctypes.c_void_p).value)
            _ctypes.dlclose(library._handle)
        raise SystemExit(3)
    """)
    result = work.dbgrun("python", job)
    assert len(set(result.stdout.split())) == 1, "the second library was loaded elsewhere"
    assert caught(result) == {("Alpha", 1), ("Omega", 1)}


def test_memory_of_processes_that_threw_is_closed_when_they_end(work, build):
    work.copy(build("matrix/repeats.cpp"))
    job = work.write("""
        import ctypes, os
        library = ctypes.CDLL("./repeats.so")
        for _ in range(5):
            os.waitpid(os.fork() or os._exit(library.by_turns(1) - 1), 0)
        library.by_turns(1)
        print("ready", os.getpid())
        input()
    """)
    supervisor = work.start(DBGRUN, "python", job)
    pid = read_until(supervisor.stdout, "ready").split()[-1]

    def open_memories():
        with contextlib.suppress(OSError):  # a descriptor was closed meanwhile
            paths = map(os.readlink, glob.glob(f"/proc/{supervisor.pid}/fd/*"))
            return {path for path in paths if path.startswith("/proc/") and "/mem" in path}

    wait_until(lambda: open_memories() == {f"/proc/{pid}/mem"})
