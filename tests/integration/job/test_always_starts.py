"""Whatever is missing or used up, the job runs, and dbgrun reports what it still can."""

import os
import re
import signal
import stat
import sys
from pathlib import Path

import psutil
import pytest
from harness import BIN, DBGRUN, PATIENCE, has_stack, read_until, same_as_plain, wait_until

pytestmark = pytest.mark.usefixtures("native")
THROWS, CRASHES = "import native; native.look_up(5)", "import native; native.read_at(8)"


def test_without_gdb_or_any_other_program(work):
    bare = {"PATH": str(BIN), "DBGRUN_GDB": "no-such-gdb"}
    assert same_as_plain(work, "python", "-c", "print(1)", env=bare).stderr == ""
    for options in ([], ["--catch-throw"]):
        result = work.dbgrun(*options, "python", "-c", THROWS, env=bare)
        assert result.status == 1 and "thrown in sample::look_up" in result.summary
        assert "gdb" in " ".join(result.report["notes"]) and ("runs untraced" in result.stderr) == bool(options)


@pytest.mark.parametrize(
    "variable",
    [
        "PYTHONFAULTHANDLER=1",
        "PYTHONDEVMODE=1",
        "PYTHONWARNINGS=error",
        "PYTHONOPTIMIZE=2",
        "PYTHONINSPECT=1",
        "PYTHONWARNDEFAULTENCODING=1",
    ],
)
def test_pythons_variables_are_for_the_job_and_leave_dbgrun_working(work, variable):
    env = dict([variable.split("=")])
    for status in (0, 3):
        result = work.run(DBGRUN, "sh", "-c", f"echo ran; exit {status}", env=env)
        assert (result.status, result.stdout, result.stderr) == (status, "ran\n", "")
    result = work.dbgrun("python", "-c", CRASHES, env=env)
    assert result.status == -signal.SIGSEGV and "sample::read_at" in result.summary and "debugtool" not in result.stderr


@pytest.mark.parametrize("path", ["project", ".:project/"])
def test_projects_modules_on_pythonpath_hide_none_of_dbgruns(work, path):
    (work.folder / "project").mkdir()
    for name in ("resource", "queue", "socket", "statistics", "click", "msgspec", "psutil"):
        work.write("name = 'of the project'", f"project/{name}.py")
    result = work.dbgrun("python", "-c", f"import queue; print(queue.name); {CRASHES}", env={"PYTHONPATH": path})
    assert result.stdout == "of the project\n" and "sample::read_at" in result.summary


def test_without_ptrace(work, build):
    forbid = (
        f"import ctypes, os, sys; ctypes.CDLL('{build('no_ptrace.cpp')}').forbid(); os.execv(sys.argv[1], sys.argv[1:])"
    )
    healthy = work.run("python", "-c", forbid, DBGRUN, "python", "-c", "print(1)")
    assert (healthy.status, healthy.stdout, healthy.stderr) == (0, "1\n", "")
    result = work.run("python", "-c", forbid, DBGRUN, "--out", "out", "python", "-c", CRASHES)
    assert result.status == -signal.SIGSEGV and "sample::read_at" in result.summary and "seccomp" in result.stderr


@pytest.mark.parametrize("source", [THROWS, CRASHES])
def test_without_the_recorder_the_report_sends_its_reader_to_catch_throw(work, source):
    watching = "print('TracerPid:\\t0' in open('/proc/self/status').read(), flush=True); "
    result = work.dbgrun("python", "-c", watching + source, env={"DBGRUN_NO_RECORDER": "1"})
    assert result.stdout == "True\n" and "without the recorder" in result.stderr
    assert "--catch-throw" in result.verdict["next_step"]


def test_error_that_python_code_raises_needs_no_catch_throw(work):
    result = work.dbgrun("python", work.write("raise KeyError(7)"), env={"DBGRUN_NO_RECORDER": "1"})
    assert "KeyError: 7" in result.summary and "next_step" not in result.verdict


@pytest.mark.parametrize("options", [[], ["--out", "/proc/out"]], ids=["working folder", "named folder"])
def test_run_is_stored_in_a_private_temporary_folder_if_its_own_cannot_be_written(work, options):
    (temporary := work.folder / "temporary").mkdir()
    there = ["env", "-C", "/proc/sys", f"TMPDIR={temporary}", DBGRUN, *options, "python", "-c"]
    healthy = work.run(*there, "print(1)")
    assert (healthy.status, healthy.stdout, bool(healthy.stderr)) == (0, "1\n", bool(options))
    result = work.run(*there, "raise KeyError(7)")
    folder = Path(re.search(r"stored in (\S+);", result.stderr)[1])
    assert (result.status, folder.parent, stat.S_IMODE(folder.stat().st_mode)) == (1, temporary, 0o700)
    assert "KeyError: 7" in work.report(folder)["verdict"]["summary"]


@pytest.mark.parametrize(
    "front",
    [["DBGRUN_JOB=j", "DBGRUN_TASKS=2", DBGRUN], [DBGRUN, "--repeat", 2]],
    ids=["one task of several", "repeat"],
)
def test_other_kinds_of_run_are_stored_there_too(work, front):
    result = work.run("env", "-C", "/proc/sys", f"TMPDIR={work.folder}", *front, "python", "-c", "raise KeyError(7)")
    folder = re.search(r"stored in (\S+);", result.stderr)[1]
    assert result.status == 1 and "KeyError: 7" in work.report(folder)["verdict"]["summary"]


def test_in_a_pid_namespace_without_a_proc_of_its_own(work):
    if work.run("unshare", "--pid", "--fork", "true").status:
        pytest.skip("needs root, to make a PID namespace")
    result = work.run("unshare", "--pid", "--fork", DBGRUN, "python", "-c", "print(1); exit(3)")
    assert (result.status, result.stdout) == (3, "1\n") and "--mount-proc" in result.stderr


@pytest.mark.parametrize("runtime", ["raw exec", "PID namespace"])
def test_python_behind_a_containers_runtime_gets_a_warning_with_a_command_that_works(work, runtime):
    front = ["unshare", "--pid", "--fork"]
    if runtime == "raw exec":
        body = "int main(int n, char **words) { syscall(SYS_execve, words[1], words + 1, __environ); }"
        work.run(
            "gcc", "-w", work.write(f"#include <sys/syscall.h>\n#include <unistd.h>\n{body}", "raw.c"), "-o", "raw"
        )
        front = ["./raw"]
    elif work.run(*front, "true").status:
        pytest.skip("needs root, to make a PID namespace")
    process = work.start(DBGRUN, *front, sys.executable, work.write(f"import sys; sys.stdin.read(); {THROWS}"))
    advice = read_until(process.stderr, " dbgrun /").splitlines()[-1]
    assert work.finish(process).status == 1
    assert "thrown in sample::look_up" in work.run("sh", "-c", advice.replace(" dbgrun ", f" {DBGRUN} ")).stderr


@pytest.fixture
def limited_to_40_tasks(work):
    """The words in front of a command that put it in such a control group."""
    own = re.search(r"^\d+:pids:(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE)
    group = Path(f"/sys/fs/cgroup/pids{own[1] if own else '/none'}/dbgrun-test-{os.getpid()}")
    try:
        group.mkdir()
    except OSError:
        pytest.skip("needs root and the pids controller of cgroup v1")
    (group / "pids.max").write_text("40")
    yield ["sh", "-c", 'echo $$ > "$0/cgroup.procs"; exec "$@"', group]
    work.close()
    wait_until(lambda: (group / "pids.current").read_text() == "0\n")
    group.rmdir()


FILL_WITH_THREADS = """
import threading, native
def start_workers():
    while True:
        threading.Thread(target=threading.Event().wait, daemon=True).start()
"""


def test_at_the_limit_on_processes(work, limited_to_40_tasks):
    command = [*limited_to_40_tasks, DBGRUN, "--out", "out", "python"]
    result = work.run(*command, work.write(f"{FILL_WITH_THREADS}start_workers()"))
    assert result.status == 1 and "can't start new thread" in result.summary and "start_workers" in result.summary
    full = f"{FILL_WITH_THREADS}try: start_workers()\nexcept RuntimeError: "
    result = work.run(*command, work.write(f"{full}native.read_at(8)"))
    assert result.status == -signal.SIGSEGV and has_stack(result.report, "sample::read_at", "<module>")
    hangs = work.write(f"{full}threading.Event().wait()")
    result = work.run(*command[:-1], "--hang-after", 1, "--on-hang", "kill", "python", hangs)
    assert result.status == 124 and "job.py:6" in result.summary


@pytest.mark.parametrize("ending", ["raise", "native.read_at(8)"])
def test_at_the_limit_on_descriptors(work, ending):
    job = work.write(f"""
        import native
        files = []
        try:
            while True:
                files.append(open("/dev/null"))
        except OSError:
            {ending}
    """)
    result = work.dbgrun("sh", "-c", f"ulimit -n 64; exec python {job}")
    assert ("Too many open files" if ending == "raise" else "sample::read_at") in result.summary
    assert work.run("sh", "-c", f"ulimit -n 64; exec dbgrun --out out python {job}").summary == result.summary


def test_at_the_limit_on_memory(work):
    job = work.write("""
        def load_everything():
            batches = []
            while True:
                batches.append(bytearray(1 << 20))
        load_everything()
    """)
    result = work.run("sh", "-c", f"ulimit -v 300000; exec dbgrun --out out python {job}")
    assert result.status == 1 and "MemoryError" in result.summary and "load_everything" in result.summary


@pytest.mark.parametrize("limit", ["-v 28000", "-v 36000", "-v 44000", "-n 6", "-n 8"])
def test_job_gives_its_status_under_a_limit_that_dbgrun_itself_does_not_fit(work, limit):
    result = work.run("sh", "-c", f"ulimit {limit}; exec dbgrun sh -c 'echo ran; exit 7'")
    assert (result.status, result.stdout) == (7, "ran\n"), result.stderr


def test_job_goes_on_to_its_end_if_dbgrun_does_not_answer(work):
    source = f"import os; print('ready', os.getpid()); input(); {THROWS}"
    supervisor = work.start(DBGRUN, "python", "-c", source)
    job = psutil.Process(int(read_until(supervisor.stdout, "ready").split()[1]))
    supervisor.send_signal(signal.SIGSTOP)
    supervisor.stdin.write(b"\n")
    wait_until(lambda: job.status() == psutil.STATUS_ZOMBIE)
    supervisor.send_signal(signal.SIGCONT)
    assert supervisor.wait(PATIENCE) == 1


def test_job_that_gave_up_on_a_slowly_starting_dbgrun_is_watched_once_that_is_up(work):
    late_dbgrun = """
        from debugtool import launch
        from debugtool.cli.main import main

        follow = launch._follow
        launch._follow = lambda *arguments: open("gave up").read() and follow(*arguments)
        main()
    """
    job = """
        import ctypes, pathlib, time
        mailbox = (ctypes.c_uint64 * 6).in_dll(ctypes.CDLL(None), "dbgrun_mailbox")
        pathlib.Path("gave up").write_text(str(mailbox[5]))
        while mailbox[5]:
            time.sleep(0.01)
        raise KeyError("much later")
    """
    os.mkfifo(work.folder / "gave up")
    script = f"python {work.write(job)}; exit $?"
    result = work.run("python", work.write(late_dbgrun, "late.py"), "--out", "out", "sh", "-c", script)
    assert "KeyError: 'much later'" in result.summary and "hook" not in result.stderr


@pytest.mark.parametrize(("source", "place"), [(CRASHES, "sample::read_at"), (THROWS, "sample::look_up")])
def test_failure_waits_for_a_dbgrun_whose_imports_are_slow(work, source, place):
    """They take until the job has waited for longer than it would for a dbgrun that is silent."""
    slow_dbgrun = """
        import importlib.util, os, time
        from debugtool import threads
        from debugtool.cli.main import main

        def import_slowly(count, reserve=threads.reserve_threads):
            while not os.path.exists("failing") or time.time() < os.path.getmtime("failing") + 6:
                importlib.util.find_spec("no_such_module")
                time.sleep(0.1)
            reserve(count)

        threads.reserve_threads = import_slowly
        main()
    """
    job = work.write(f"open('failing', 'w').close(); {source}")
    assert place in work.run("python", work.write(slow_dbgrun, "slow.py"), "--out", "out", "python", job).summary


def test_crash_that_gave_up_on_dbgrun_is_one_crash(work):
    supervisor = work.start(DBGRUN, "python", "-c", f"import os; print('ready', os.getpid()); input(); {CRASHES}")
    job = psutil.Process(int(read_until(supervisor.stdout, "ready").split()[1]))
    supervisor.send_signal(signal.SIGSTOP)
    supervisor.stdin.write(b"\n")
    wait_until(lambda: job.status() == psutil.STATUS_ZOMBIE)
    supervisor.send_signal(signal.SIGCONT)
    report = supervisor.communicate(timeout=PATIENCE)[1].decode()
    assert "SIGSEGV" in report and "its stack could not be read" in report and "then crashed" not in report


def test_command_that_is_killed_before_dbgrun_has_started_up_is_reported(work):
    wait = "os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)"
    late = f"import os, debugtool.threads as threads; threads.reserve_threads = lambda count: {wait}"
    source = "import os; os.system('kill -KILL $PPID')"
    result = work.run("python", "-c", f"{late}; import debugtool.__main__", "--out", "out", "python", "-c", source)
    assert result.status == -signal.SIGKILL and "the main process failed: killed by SIGKILL" in result.summary


def test_rank_that_is_killed_while_its_message_is_on_the_way_is_listed_once(work):
    slow_dbgrun = """
        import os, time
        from debugtool.cli.main import main
        from debugtool.job.receiver import Receiver

        def on_event(self, sender, message, at_once=Receiver._on_event):
            if message["event"] != "signal":
                return at_once(self, sender, message)
            os.kill(sender.pid, 9)
            while self._state.table.get(sender.pid):
                time.sleep(0.01)
            at_once(self, sender, message)
            self._state.loop.call(lambda: open("handled", "w").close())

        Receiver._on_event = on_event
        main()
    """
    launcher = """
        import os, subprocess
        rank = subprocess.Popen(["python", "-c", "import os; os.abort()"], env=os.environ | {"RANK": "0"})
        open("handled").read()
    """
    os.mkfifo(work.folder / "handled")
    result = work.run("python", work.write(slow_dbgrun, "slow.py"), "--out", "out", "python", work.write(launcher))
    assert [process["failure"]["signal"] for process in result.report["processes"] if "failure" in process] == [
        "SIGKILL"
    ]


def test_status_is_had_though_the_caller_ignores_sigchld(work):
    ignoring = (
        "import os, signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN); os.execvp(sys.argv[1], sys.argv[1:])"
    )
    source = "import signal; print(signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN); exit(3)"
    result = work.run("python", "-c", ignoring, DBGRUN, "python", "-c", source)
    assert (result.status, result.stdout) == (3, "True\n")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSEGV], ids=["killed", "gave up waiting"])
def test_rank_that_dies_before_dbgrun_has_started_up_keeps_its_rank(work, number):
    late_dbgrun = work.write(
        """
        import os, time
        from debugtool import launch
        from debugtool.cli.main import main
        from debugtool.job.census import Census

        # A census then falls due between the job's first message and its second.
        admit = Census.admit
        Census.admit = lambda *arguments: time.sleep(0.1) or admit(*arguments)
        follow = launch._follow
        launch._follow = lambda job, *rest: os.waitid(os.P_PID, job.pid, os.WEXITED | os.WNOWAIT) and follow(job, *rest)
        main()
        """,
        "late.py",
    )
    job = ["python", "-X", "faulthandler", "-c", f"import ctypes; ctypes.CDLL(None)['raise']({number:d})"]
    result = work.run("python", late_dbgrun, "--out", "out", *job, env={"RANK": "0", "WORLD_SIZE": "1"})
    (process,) = work.report()["processes"]
    assert (result.status, process["rank"], process["command"]) == (-number, 0, job)
    assert "hook" not in result.stderr
