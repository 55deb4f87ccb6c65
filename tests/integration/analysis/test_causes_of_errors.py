"""Real jobs in which one process's error may, or may not, be the doing of another."""

import subprocess
from textwrap import dedent

import pytest
from harness import DBGRUN, torchrun
from thread_jobs import OUTSIDE, job, says
from torch_jobs import job as torch_job

RESET = """
    import socket, struct, threading, urllib.request
    def fetch_shard():
        server = socket.create_server(("127.0.0.1", 0))
        def reset():
            with server.accept()[0] as client:
                client.recv(1)
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        threading.Thread(target=reset).start()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open("http://127.0.0.1:%d" % server.getsockname()[1])
"""
PROGRAM = """
    import subprocess
    def fetch_shard(): subprocess.run(["false"], check=True)
"""


@pytest.mark.parametrize(
    ("source", "error"), [(RESET, "ConnectionResetError"), (PROGRAM, "CalledProcessError")], ids=["web", "program"]
)
@pytest.mark.heavy
def test_error_that_only_looks_like_a_lost_peer_or_dead_child_is_the_cause(work, source, error):
    name = torch_job(work, source + "    if rank == 1: fetch_shard()\n    dist.barrier()\n")
    result = work.dbgrun(*torchrun(2, name))
    assert (result.verdict["kind"], result.verdict["ranks"]) == ("exception", [1])
    assert says(result, error, "fetch_shard") and not result.rank(1)["failure"].get("consequence")


@pytest.mark.parametrize(
    ("use", "confidence"),
    [
        ("cf.ProcessPoolExecutor(2, mp.get_context('fork')).submit(featurize).result()", "certain"),
        (
            "child = mp.Process(target=featurize); child.start(); child.join(); raise RuntimeError('engine died')",
            "likely",
        ),
        (
            "out = mp.Queue(); child = mp.Process(target=featurize); child.start(); child.join(); out.get(timeout=0.1)",
            "likely",
        ),
        ("here, there = mp.Pipe(); mp.Process(target=featurize).start(); there.close(); here.recv()", "likely"),
    ],
    ids=["pool", "own words", "time-out", "pipe"],
)
def test_crash_of_a_worker_with_no_rank_is_the_cause_of_its_parents_error(work, use, confidence):
    # The crash's own cause can be read, so only the link to the parent's error leaves any doubt.
    crash = "f = open('shard', 'w+b'); f.truncate(8192); m = mmap.mmap(f.fileno(), 0); f.truncate(0); m[5000]"
    result = work.dbgrun("python", job(work, f"import mmap\ndef featurize(): {crash}\n{use}\n"))
    assert (result.status, result.verdict["kind"], result.verdict["confidence"]) == (1, "crash", confidence)
    assert says(result, "SIGBUS", "featurize (job.py:3)", "as a result, the main process raised")


def test_time_out_leads_to_the_worker_that_was_stuck(work):
    source = """
        pool = mp.get_context("fork").Pool(1)
        pool.apply(int)
        pool.apply_async(read_from_store).get(timeout=2)
    """
    result = work.dbgrun("python", job(work, source, OUTSIDE))
    assert (result.status, result.verdict["kind"]) == (1, "hang")
    assert "read_from_store" in result.summary.splitlines()[0] and "TimeoutError" in result.summary


def test_time_out_that_leads_to_nobody_is_the_processs_own_error(work):
    result = work.dbgrun("python", job(work, "queue.Queue().get(timeout=0.01)\n"))
    assert result.verdict["kind"] == "exception" and "the main process failed: _queue.Empty" in result.summary


@pytest.mark.parametrize("flags", [[], ["--catch-throw"]])
@pytest.mark.parametrize("end", ["child.kill()", "child.terminate()", "os.killpg(child.pid, 9)"])
def test_job_that_kills_its_children_and_then_fails_is_reported_for_its_failure(work, end, flags):
    source = f"""
        def serve(started): os.setsid(); started.set(); time.sleep(1000)
        started = mp.Event()
        child = mp.Process(target=serve, args=[started])
        child.start(); started.wait()
        {end}
        child.join()
        def validate(): raise ValueError("bad config")
        validate()
    """
    result = work.dbgrun(*flags, "python", job(work, source))
    assert result.summary.splitlines() == [
        "the main process failed: ValueError: bad config",
        "raised in validate (job.py:8)",
    ]


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("sys.exit(1)", 1)])
def test_ranks_that_the_job_kills_on_purpose_are_no_finding(work, ending, status):
    source = f"""
        def serve(rank, started): started.wait(); time.sleep(1000)
        started = mp.Barrier(3)
        children = [mp.Process(target=serve, args=[rank, started]) for rank in range(2)]
        for child in children: child.start()
        started.wait()
        for child in children: child.kill(); child.join()
        {ending}
    """
    result = work.run(DBGRUN, "python", job(work, source))
    assert (result.status, result.stderr) == (status, "")


def test_person_who_quits_pdb_gets_no_report(work):
    command = ["python", work.write("breakpoint()\nprint('never')\n")]
    plain, watched = (work.run(*prefix, *command, stdin=b"q\n") for prefix in ([], [DBGRUN]))
    assert (watched.status, watched.stderr) == (plain.status, plain.stderr) and "BdbQuit" in plain.stderr
    assert not (work.folder / "dbgrun-out").exists()


def test_each_attempt_is_told_apart_and_the_last_says_why_the_job_ended(work):
    work.write("import sys\nraise {'1': OSError, '2': KeyError}[sys.argv[1]]\n")
    result = work.dbgrun("sh", "-c", "export RANK=0; python job.py 1 || python job.py 2")
    assert [process["attempt"] for process in result.report["processes"]] == [1, 2]
    assert result.summary.startswith("rank 0 failed: KeyError")
    assert says(result, "that was attempt 2 of 2", "in attempt 1, rank 0 failed: OSError")


def test_abort_assert_and_double_free_in_one_function_have_three_signatures(work):
    source = """
        #include <assert.h>
        #include <stdlib.h>
        void fail(int how) {
            if (how == 0) abort();
            assert(how != 1);
            void *block = malloc(8); free(block); free(block);
        }
    """
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-w", work.write(source, "fail.c"), "-o", "fail.so"], cwd=work.folder, check=True
    )
    work.write("import ctypes, sys\nctypes.CDLL('./fail.so').fail(int(sys.argv[1]))\n")
    signatures = [work.dbgrun("python", "job.py", how).verdict["signature"] for how in (0, 1, 2, 2)]
    assert len(set(signatures)) == 3


def test_error_that_says_nothing_of_a_child_leads_and_the_childs_is_mentioned(work):
    source = """
        def probe(): import missing_accelerator
        child = mp.Process(target=probe)
        child.start(); child.join()
        {}["lr"]
    """
    result = work.dbgrun("python", job(work, source))
    assert result.summary.startswith("the main process failed: KeyError") and result.verdict["confidence"] == "likely"
    assert "ModuleNotFoundError" in result.verdict["evidence"][0]


PROBE = """
    import ctypes, os, subprocess, sys
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import Process
    probe = [sys.executable, "-c", "import ctypes; ctypes.string_at(0)"]
"""
LATER_MISTAKE = '{}["lr"]'


def after_crashed_child(work, waiting, ending):
    return work.dbgrun("python", work.write("\n".join([dedent(PROBE), waiting, ending])))


@pytest.mark.parametrize(
    "waiting",
    [
        "is_fast = subprocess.run(probe).returncode == 0",
        "status = subprocess.call(probe)\nif status:\n    backend = 'slow'",
        "try:\n    subprocess.run(probe, check=True)\nexcept Exception:\n    backend = 'slow'",
        "child = Process(target=ctypes.string_at, args=[0])\nchild.start()\nchild.join()\nok = child.exitcode == 0",
        "try:\n    ProcessPoolExecutor(1).submit(ctypes.string_at, 0).result()\nexcept BrokenProcessPool:\n    pass",
    ],
    ids=["returncode", "status", "check", "exitcode", "pool"],
)
def test_crash_that_the_parent_was_ready_for_is_only_mentioned_beside_a_later_error(work, waiting):
    result = after_crashed_child(work, waiting, LATER_MISTAKE)
    assert result.summary.startswith("the main process failed: KeyError") and result.verdict["confidence"] == "likely"
    assert "SIGSEGV" in result.verdict["evidence"][0]


@pytest.mark.parametrize(
    ("waiting", "ending"),
    [
        ("output = subprocess.run(probe, capture_output=True).stdout", "output.split()[0]"),
        ("if subprocess.run(probe).returncode:\n    raise RuntimeError('no data')", ""),
        ("if subprocess.call(probe) != 0:\n    print('it failed')", LATER_MISTAKE),
        ("is_done = subprocess.call(probe) == 0", "open('its_output')"),
    ],
    ids=["unchecked", "gives up", "only tells", "misses its file"],
)
def test_crash_that_the_parent_did_not_get_over_leads(work, waiting, ending):
    assert "SIGSEGV" in after_crashed_child(work, waiting, ending).summary.partition("\n")[0]


def test_refused_connection_is_not_put_down_to_a_child_that_the_job_killed(work):
    source = """
        for _ in range(12):  # so that some are killed before they have announced themselves
            child = mp.Process(target=time.sleep, args=[1000])
            child.start(); child.kill(); child.join()
        closed = socket.socket(); closed.bind(("127.0.0.1", 0))
        socket.create_connection(closed.getsockname())
    """
    assert work.dbgrun("python", job(work, source)).summary.startswith("the main process failed: ConnectionRefused")


def test_rank_that_argparse_ends_is_reported_with_the_reason(work):
    source = "import argparse; parser = argparse.ArgumentParser(); parser.add_argument('data'); parser.parse_args()"
    result = work.dbgrun("python", work.write(source), env={"RANK": "0", "WORLD_SIZE": "1"})
    assert result.status == 2 and "the following arguments are required: data" in result.summary
