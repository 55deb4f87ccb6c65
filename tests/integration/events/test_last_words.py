"""What native code prints before it ends a process, and what it has printed that is not why."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest
from harness import DBGRUN, has_stack, mpirun, read_until, same_as_plain

from debugtool.knowledge.frameworks import mpi
from debugtool.target.linux import procfs

# ctypes binds every function as it loads a library, and this one has a function that nothing defines.
HEAD = """import ctypes, os, sys
libc = ctypes.CDLL(None)
libc.dlopen.restype = ctypes.c_void_p
native = ctypes.CDLL("last_words", handle=libc.dlopen(b"./last_words.so", os.RTLD_LAZY))
def in_child(*calls):
    if not (child := os.fork()):
        for function, *arguments in calls[:-1]:
            function(*arguments)
        calls[-1][0](*calls[-1][1:])
    os.waitpid(child, 0)
"""
REASON = "fatal: the plan has no root"


@pytest.fixture
def job(work, build):
    work.copy(build("last_words.cpp", "-fopenmp", "-Wl,-z,lazy"))
    return lambda source: ["python", work.write(HEAD + textwrap.dedent(source))]


def words_of(result):
    failed = sorted(
        (each["failure"] for each in result.report["processes"] if "failure" in each), key=lambda f: f["time"]
    )
    return [failure.get("last_words") for failure in failed]


@pytest.mark.parametrize("mode", ["catch-throw", "no-recorder"])
def test_loader_that_misses_a_symbol_is_quoted_and_located_by_gdb(work, job, mode):
    work.use_mode(mode)
    command = job("def run_layer():\n    native.forward()\nrun_layer()")
    plain, result = work.run(*command), work.dbgrun(*command)
    assert result.status == plain.status == 127 and words_of(result) == [plain.stderr.strip()]
    assert "last_words.so: undefined symbol: plan_v9" in result.summary.splitlines()[0]
    assert has_stack(result.report, "forward", "run_layer") and "run_layer" in result.summary


def test_conversion_that_the_job_has_registered_with_printf_runs_once(work):
    source = """
        #include <printf.h>
        #include <stdio.h>
        static int calls;
        static int print(FILE *stream, const struct printf_info *info, const void *const *values) {
            return fprintf(stream, "call %d", ++calls);
        }
        static int describe(const struct printf_info *info, size_t count, int *types, int *sizes) { return 0; }
        void say(void) {
            register_printf_specifier('W', print, describe);
            for (int line = 0; line < 2; line++) fprintf(stderr, "%5.1f%% %W\\n", 1.0);
        }
    """
    assert work.run("gcc", "-w", "-shared", "-fPIC", work.write(source, "own.c"), "-o", "own.so").status == 0
    result = same_as_plain(work, "python", "-c", "import ctypes; ctypes.CDLL('./own.so').say()")
    assert result.stderr == "  1.0% call 1\n  1.0% call 2\n"


def test_symbol_that_the_loader_misses_is_named_with_no_change_to_the_loader(work, job):
    process = work.start(DBGRUN, "--out", "out", *job('print("ready", os.getpid()); input(); native.forward()'))
    pid = int(read_until(process.stdout, "ready").split()[1])
    (code,) = (each for each in procfs.mappings(pid) if "/ld-" in each.path and "x" in each.permissions)
    with procfs.Memory(pid) as memory, open(code.path, "rb") as file:
        assert memory.read(code.start, code.end - code.start) in file.read()
    result = work.finish(process, b"\n")
    assert result.status == 127 and "the undefined symbol plan_v9 in last_words.so" in result.summary


def test_missing_symbol_that_is_never_called_is_not_blamed_for_an_exit_with_the_loaders_status(work, job):
    for ending in ("sys.exit(127)", "os._exit(127)", "libc.exit(127)"):
        assert "plan_v9" not in work.dbgrun(*job(ending)).summary


@pytest.mark.parametrize(
    ("mode", "stream"), [("default", "terminal"), ("default", "file"), ("catch-throw", "pipe"), ("default", "null")]
)
def test_words_are_had_wherever_they_go_and_the_descriptor_stays_the_jobs(work, job, mode, stream):
    work.use_mode(mode)
    command = job(f'print(os.fstat(2).st_ino)\nnative.give_up(b"fprintf", b"{REASON}", 0)')
    reader, writer = os.openpty() if stream == "terminal" else os.pipe()
    with open(work.folder / "errors" if stream == "file" else os.devnull, "w") as file:
        target = writer if stream in ("terminal", "pipe") else file.fileno()
        result = work.dbgrun(*command, stderr=target)
        assert (result.status, int(result.stdout)) == (-signal.SIGABRT, os.fstat(target).st_ino)
    assert result.summary.splitlines()[0].endswith(f'SIGABRT, with the last words "{REASON}"')
    os.close(reader), os.close(writer)


def test_every_way_of_printing_is_heard(work, job):
    ways = "fprintf vfprintf fputs unlocked cerr letters write writev printf puts cout unfinished errno perror"
    command = job(f'for way in b"{ways}".split():\n    in_child((native.give_up, way, b"{REASON}", 0))')
    assert words_of(work.dbgrun(*command)) == [REASON] * 12 + [f"{REASON}: No space left on device"] * 2


def test_what_is_not_the_reason_is_left_out(work, job):
    cases = {
        "an earlier call": '(native.say, b"fprintf", b"error: no cache"), (native.end, 0)',
        "an unfinished line of an earlier call": '(native.say, b"unfinished", b"error: no cache"), (native.end, 0)',
        "a flood in an earlier call": '(native.count, b"error: bad record %d\\n", 3000), (native.end, 0)',
        "Python's own print": '(os.write, 2, b"error: no cache\\n"), (native.end, 0)',
        "another thread": '(native.abort_after_other_thread, b"error: no cache"),',
        "progress": '(native.count_then_give_up, b"step %d\\n", 3, None),',
        "a while before": '(native.work_then_abort, b"building the mesh"),',
        "standard output": '(native.give_up, b"puts", b"building the mesh", 0),',
        "an accident": '(native.give_up, b"fprintf", b"building the mesh", -1),',
    }
    if sys.version_info >= (3, 11):
        cases["an earlier round of a loop"] = '(native.say, b"fprintf", b"error: no cache"), (native.end, 0), (print,)'
    result = work.dbgrun(*job("\n".join(f"in_child({calls})" for calls in cases.values())))
    assert dict(zip(cases, words_of(result), strict=True)) == dict.fromkeys(cases)


def test_reason_is_found_among_other_output(work, job):
    command = job(f"""
        in_child((native.count_then_give_up, b"step %d\\n", 50_000, b"{REASON}"))
        in_child((native.say, b"unfinished", b"loading..."), (native.give_up, b"cerr", b"{REASON}", 0))
        in_child((native.give_up_on_thread, b"{REASON}"))
        in_child((native.give_up, b"fprintf", b"\\x1b[31m{REASON}\\x1b[0m", -1))
        native.complain_at_exit()
        native.give_up_in_chatter(b"{REASON}")
    """)
    result = work.dbgrun(*command, stderr=subprocess.DEVNULL)
    assert (result.status, words_of(result)) == (3, [REASON] * 5)


def test_words_that_name_no_fault_are_not_called_the_reason(work, job):
    opening, after = work.dbgrun(*job('native.give_up(b"fprintf", b"the mesh has 3 holes", 2)')).summary.splitlines()
    assert "exit status 2 in end" in opening and after == 'just before, it printed "the mesh has 3 holes"'


@pytest.mark.slow
def test_faulthandlers_dump_does_not_take_the_place_of_the_words(work, job):
    command = job(f'import faulthandler; faulthandler.enable()\nnative.give_up(b"fprintf", b"{REASON}", 0)')
    assert [words_of(work.dbgrun(*mode, *command)) for mode in ([], ["--catch-throw"])] == [[REASON]] * 2


def test_child_is_blamed_with_its_words_only_where_its_parent_fails(work, job):
    child = job("native.forward()")
    parent = f"import subprocess; subprocess.run({child}, stderr=subprocess.DEVNULL, check=%s)"
    result = work.run(DBGRUN, "python", "-c", parent % False)
    assert (result.status, result.stderr) == (0, "")
    assert "undefined symbol plan_v9" in work.dbgrun("python", "-c", parent % True).summary.splitlines()[0]


def test_calls_that_print_give_what_they_give_without_dbgrun(work, job):
    command = job("native.print_results()")
    plain, watched = work.run(*command), work.run(DBGRUN, *command)
    assert (watched.status, watched.stdout, watched.stderr) == (0, plain.stdout, plain.stderr)
    assert plain.stdout.startswith("5034 5000 33 1 2 -1 14 0 -1 -1 10 14")


@pytest.mark.parametrize(
    ("source", "variables", "words"),
    [
        ("native.in_parallel()", {"OMP_STACKSIZE": "1000000G"}, "libgomp: Thread creation failed"),
        ("libc.PyEval_SaveThread()", {}, "Fatal Python error: PyEval_SaveThread: "),
    ],
    ids=["OpenMP", "Python"],
)
def test_runtimes_own_words_are_in_the_verdict(work, job, source, variables, words):
    result = work.dbgrun(*job(source), env=variables)
    assert words in result.summary.splitlines()[0] and words_of(result)[0] in result.stderr.splitlines()


@pytest.mark.slow
def test_rank_that_open_mpi_ends_for_an_error_is_located_and_the_error_named(work):
    job = work.write("""
        import mpi4py
        mpi4py.rc.errors = "fatal"
        from mpi4py import MPI
        if MPI.COMM_WORLD.rank == 1:
            MPI.COMM_WORLD.Send(b"x", dest=9)
        MPI.COMM_WORLD.Barrier()
    """)
    result = work.dbgrun(*mpirun(2, job))
    assert result.verdict["ranks"] == [1] and has_stack(result.rank(1), "MPI_Send", "<module>")
    assert "MPI_ERR_RANK: invalid rank" in result.summary, result.stderr


def test_open_mpis_errors_have_the_numbers_and_texts_that_it_gives_them(work):
    [(_, errors)] = mpi.FRAMEWORK.exiting_handlers
    source = f"from mpi4py import MPI; print(*map(MPI.Get_error_string, {list(errors)}), sep='\\n')"
    assert work.run(*mpirun(1, "-c", source)).stdout.splitlines() == list(errors.values())


@pytest.mark.slow
def test_what_a_rank_prints_before_mpi_abort_is_quoted_and_not_the_notice_of_that_call(work):
    source = work.write("""
        #include <stdio.h>
        extern char ompi_mpi_comm_world;
        int MPI_Init(void*, void*), MPI_Abort(void*, int);
        void load(void) {
            MPI_Init(0, 0);
            fputs("cannot open the mesh\\n", stderr);
            MPI_Abort(&ompi_mpi_comm_world, 4);
        }
    """, "mesh.c")  # fmt: skip
    assert work.run("gcc", "-shared", "-fPIC", source, "-l:libmpi.so.40", "-o", "mesh.so").status == 0
    result = work.dbgrun(*mpirun(1, "-c", "import ctypes; ctypes.CDLL('./mesh.so', ctypes.RTLD_GLOBAL).load()"))
    assert result.summary.splitlines()[0].endswith('exit status 4, with the last words "cannot open the mesh"')
    assert "MPI_ERR_" not in result.summary, "the program chose this status, which is also the number of an error"


@pytest.mark.slow
def test_rank_that_open_mpi_ends_inside_its_own_abort_is_blamed(work):
    """On a busy machine the launcher's SIGTERM comes before the rank's exit. Here the rank waits for it."""
    late = work.write("""
        #include <dlfcn.h>
        #include <unistd.h>
        int PMIx_Abort(int status, const char *message, void *ranks, size_t count) {
            int (*real)(int, const char *, void *, size_t) = dlsym(dlopen("libpmix.so.2", RTLD_NOW), "PMIx_Abort");
            real(status, message, ranks, count);
            for (;;) pause();
        }
    """, "late.c")  # fmt: skip
    assert work.run("gcc", "-shared", "-fPIC", late, "-o", "late.so").status == 0
    job = work.write("""
        from mpi4py import MPI
        def give_up():
            MPI.COMM_WORLD.Abort(4)
        give_up() if MPI.COMM_WORLD.rank == 1 else MPI.COMM_WORLD.Barrier()
    """)
    variables = {"LD_PRELOAD": str(work.folder / "late.so"), "OMPI_MCA_odls_base_sigkill_timeout": "5"}
    result = work.dbgrun(*mpirun(2, job), env=variables)
    assert (result.status, result.verdict["kind"], result.verdict["ranks"]) == (4, "exit", [1]), result.stderr
    assert "give_up" in result.summary.splitlines()[0]


def test_rank_that_aborts_under_mpich_is_blamed_though_all_are_killed_at_once(work):
    job = work.write("""
        import ctypes, os
        mpi, WORLD, BYTE = ctypes.CDLL("libmpich.so.12", ctypes.RTLD_GLOBAL), 0x44000000, 0x4C00010D
        mpi.MPI_Init(None, None)
        def send():
            mpi.MPI_Send(b"x", 1, BYTE, 9, 0, WORLD)
        if os.environ["PMI_RANK"] == "1":
            send()
        mpi.MPI_Barrier(WORLD)
    """)
    result = work.dbgrun("mpirun.mpich", "-n", "2", "python", job, env={"UCX_TLS": "self,sm"})
    assert (result.verdict["kind"], result.verdict["ranks"]) == ("exit", [1])
    assert "Invalid rank has value 9" in result.summary and has_stack(result.rank(1), "MPI_Send", "send")
    assert result.rank(1)["status"] == 6
