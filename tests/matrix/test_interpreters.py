"""Seeded mixes of Python and C++ calls on every interpreter, against gdb's backtrace and Python's traceback."""

import os

import interpreters
import pytest
from oracles import (
    assert_agrees_with_gdb,
    assert_agrees_with_python,
    failed_process,
    gdb_stacks,
    python_calls,
    seen_by_python,
    threads_of,
)

FIRST_SEED = int(os.environ.get("DBGRUN_TEST_SEED", 0))
THREADS = range(FIRST_SEED, FIRST_SEED + 24)
THROWS = range(FIRST_SEED + 100, FIRST_SEED + 108)


@pytest.fixture(params=interpreters.EVERY)
def mix(request, work, build):
    """The command for an ending and some seeds."""
    work.copy(build("matrix/steps.cpp"))
    command = [interpreters.find(request.param), work.copy("matrix/mix.py")]
    return lambda ending, seeds, *rest: [*command, ending, seeds.start, len(seeds), *rest]


def test_attach_merges_every_thread(work, mix):
    job = work.start(*mix("park", THREADS))
    assert job.stdout.read(1) == b"\0"
    (process,) = work.attach("--samples", 1, job.pid).report["processes"]
    (stacks,) = gdb_stacks(work, "-p", job.pid, "-ex", "print-stacks")
    for seed, thread in zip(THREADS, threads_of(work, process, THREADS), strict=True):
        assert_agrees_with_python(thread, seen_by_python(work, seed), "park")
        assert_agrees_with_gdb(thread, stacks[thread["tid"]])


def test_crash_merges_the_faulting_thread_and_the_others(work, mix):
    seeds = range(THREADS.stop + 1, THREADS.stop + 7)
    (stacks,) = gdb_stacks(work, "-ex", "run", "-ex", "print-stacks", "--args", *mix("crash", seeds))
    process = failed_process(work.dbgrun(*mix("crash", seeds)))
    crashed, *others = threads_of(work, process, seeds)
    assert crashed["gil"] == "holds"
    assert_agrees_with_python(process["failure"]["thread"], seen_by_python(work, seeds[0]), "crash")
    assert_agrees_with_gdb(process["failure"]["thread"], next(iter(stacks.values())))
    for seed, thread in zip(seeds[1:], others, strict=True):
        assert_agrees_with_python(thread, seen_by_python(work, seed), "park")


@pytest.mark.parametrize("py_spy", ["py-spy", "absent"])
def test_throws_are_merged_with_py_spy_or_from_the_traceback(work, mix, py_spy):
    stops = ["-ex", "print-stacks", "-ex", "continue"] * len(THROWS)
    stacks = gdb_stacks(work, "-ex", "catch throw", "-ex", "run", *stops, "--args", *mix("throw_error", THROWS))
    result = work.dbgrun(*mix("throw_error", THROWS), env={"DBGRUN_PY_SPY": py_spy})
    exceptions = failed_process(result)["failure"]["exceptions"][::-1]
    for seed, exception, threads in zip(THROWS, exceptions, stacks, strict=True):
        throw = exception["throw"]
        assert (throw["type"], throw["message"]) == ("std::runtime_error", f"mix {seed} failed")
        assert_agrees_with_python(throw["thrown"], seen_by_python(work, seed), "throw_error")
        assert_agrees_with_gdb(throw["thrown"], *threads.values())


def test_python_exceptions_have_the_frames_of_their_tracebacks(work, mix):
    exceptions = failed_process(work.dbgrun(*mix("raise_error", THROWS)))["failure"]["exceptions"][::-1]
    for seed, exception in zip(THROWS, exceptions, strict=True):
        assert exception["message"] == f"mix {seed} failed" and "throw" not in exception
        assert python_calls(exception["frames"])[1:] == seen_by_python(work, seed)["frames"]


@pytest.mark.parametrize("method", ["fork", *interpreters.slow("spawn", "forkserver")])
def test_throw_in_a_multiprocessing_child_is_merged(work, mix, method):
    seeds = range(FIRST_SEED + 201, FIRST_SEED + 202)
    process = failed_process(work.dbgrun(*mix("throw_error", seeds, method)))
    seen = seen_by_python(work, seeds[0])
    assert process["pid"] == seen["tid"]
    assert_agrees_with_python(process["failure"]["exceptions"][0]["throw"]["thrown"], seen, "throw_error")
