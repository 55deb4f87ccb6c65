"""SIGTERM with no tracer: the job is captured first, and ends as it would have."""

import os
import signal

import psutil
import pytest
from harness import DBGRUN, PATIENCE, has_stack, read_until, same_as_plain, wait_until

from debugtool.observe.capture.snapshot import take_snapshot
from debugtool.target.linux import procfs
from debugtool.target.linux.arch import HOST
from debugtool.target.linux.ptrace import paused
from debugtool.target.linux.sleepers import sleeper

DEADLOCK = """
    import os, threading
    first, second, both = threading.RLock(), threading.RLock(), threading.Barrier(2)
    def take(one, other):
        with one:
            if both.wait() == 0:
                print("ready", os.getpid())
            other.acquire()
    threading.Thread(target=take, args=(second, first), daemon=True).start()
    take(first, second)
"""


def test_sigterm_to_every_process_at_once_finds_the_job_where_it_waits(work):
    process = work.start(DBGRUN, "--out", "out", "python", work.write(DEADLOCK), start_new_session=True)
    pid = int(read_until(process.stdout, "ready").split()[1])
    wait_until(lambda: all(procfs.stat(pid, tid).state == "S" for tid in procfs.thread_ids(pid)))
    os.killpg(process.pid, signal.SIGTERM)
    result = work.finish(process)
    main, other = result.report["processes"][0]["threads"]
    assert result.status == -signal.SIGTERM and has_stack(main, "take", "<module>") and has_stack(other, "take")
    assert main["syscall"] == "futex" and not has_stack(main, "signal handler")


def test_capture_of_a_thread_that_waits_for_dbgrun_shows_where_the_signal_found_it(work):
    process = work.start(DBGRUN, "python", work.write(DEADLOCK))
    pid = int(read_until(process.stdout, "ready").split()[1])
    wait_until(lambda: (asleep := sleeper(pid, pid)) and asleep.call == "futex")
    before = sleeper(pid, pid)
    process.send_signal(signal.SIGSTOP)
    os.kill(pid, signal.SIGTERM)
    wait_until(lambda: (asleep := sleeper(pid, pid)) and asleep.call == "ppoll")
    main = take_snapshot(pid, paused).threads[0]
    process.send_signal(signal.SIGCONT)
    assert main.syscall.name == "futex" and main.registers[HOST.sp] == before.registers[HOST.sp]


@pytest.mark.parametrize(
    "how", ["os.kill(os.getpid(), 15)", "signal.raise_signal(15)", "ctypes.CDLL(None)['raise'](15)"]
)
def test_worker_that_raises_sigterm_on_itself_has_a_stack(work, how):
    job = work.write(f"""
        import concurrent.futures, ctypes, os, signal
        def give_up():
            {how}
        concurrent.futures.ProcessPoolExecutor(1).submit(give_up).result()
    """)
    result = work.dbgrun("python", job)
    assert "SIGTERM, raised by the process itself" in result.summary and "give_up (job.py:3)" in result.summary


def test_process_that_sends_itself_sigkill_has_the_line_and_its_other_threads(work):
    job = work.write("""
        import os, threading
        def watchdog():
            is_training.wait()
            os.kill(os.getpid(), 9)
        def train():
            is_training.set()
            threading.Event().wait()
        is_training = threading.Event()
        threading.Thread(target=watchdog).start()
        train()
    """)
    result = work.dbgrun("python", job)
    assert result.status == -signal.SIGKILL and "it raised the signal in watchdog (job.py:4)" in result.summary
    assert has_stack(result.report["processes"][0]["threads"][0], "train", "<module>")


@pytest.mark.parametrize("ending", ["open('missing/checkpoint', 'w')", "raise KeyboardInterrupt", "exit(143)"])
def test_error_in_saving_after_sigterm_is_told_beside_the_signal(work, ending):
    job = work.write(f"""
        import signal, time
        requests = []
        signal.signal(signal.SIGTERM, lambda *_: requests.append(1))
        def save():
            {ending}
        print("ready")
        while not requests:
            time.sleep(0.05)
        save()
    """)
    process = work.start(DBGRUN, "--out", "out", "python", job)
    read_until(process.stdout, "ready")
    process.terminate()
    result = work.finish(process)
    told = [point for point in result.verdict.get("evidence", ()) if "after it was told to end" in point]
    assert "ended by SIGTERM" in result.summary and "Afterwards" not in result.stderr
    assert ["FileNotFoundError" in point and "save (job.py:5)" in point for point in told] == [True] * (
        "open" in ending
    )


def test_thread_that_sends_its_process_sigterm_gets_no_further(work):
    source = "import os, threading\ndef stop(): os.kill(os.getpid(), 15); os.write(1, b'on'); os._exit(3)\n"
    result = same_as_plain(
        work, "python", "-c", f"{source}threading.Thread(target=stop).start(); threading.Event().wait()"
    )
    assert (result.status, result.stdout) == (-signal.SIGTERM, "")


@pytest.mark.parametrize("action", ["signal.SIG_DFL", "lambda *_: print('told')"], ids=["default", "handled"])
def test_sigterm_and_the_sigkill_after_it_both_reach_the_job(work, action):
    slow = work.folder / work.write("#!/bin/sh\necho $$ > asked; exec sleep 60\n", "py-spy")
    slow.chmod(0o755)
    source = f"import os, signal; signal.signal(15, {action}); print('ready', os.getpid())\nwhile True: signal.pause()"
    process = work.start(DBGRUN, "python", "-c", source, env={"DBGRUN_PY_SPY": str(slow)})
    work.adopt(pid := int(read_until(process.stdout, "ready").split()[1]))
    process.terminate()
    work.adopt(int(wait_until(lambda: (work.folder / "asked").exists() and (work.folder / "asked").read_text())))
    process.kill()
    wait_until(lambda: not procfs.is_running(pid))
    assert process.stdout.read() == (b"told\n" if "told" in action else b"")


def test_sigterm_ends_a_process_that_is_stuck_in_a_killable_wait(work):
    """A parent waits for its vfork child as it would for a dead file server."""
    work.write('#include <unistd.h>\nvoid stall(void) { if (!vfork()) write(1, "ready\\n", 6), pause(); }\n', "stall.c")
    assert work.run("gcc", "-w", "-shared", "-fPIC", "stall.c", "-o", "stall.so").status == 0
    process = work.start(DBGRUN, "python", "-c", "import ctypes; ctypes.CDLL('./stall.so').stall()")
    read_until(process.stdout, "ready")
    job = next(child for child in psutil.Process(process.pid).children() if child.children())
    work.adopt(job.children()[0].pid)
    job.terminate()
    assert process.wait(PATIENCE) == -signal.SIGTERM


WAITS_FOR_STUCK_CHILDREN = """
    import os, sys
    def start(number):
        return os.posix_spawn(sys.executable, ["python", "stuck_child.py", str(number), "0"], os.environ)
    children = [start(15), start(2), start(15)]
    shell = os.posix_spawnp("sh", ["sh", "-c", "exec 2>shell.log; python stuck_child.py 15 0; exit $?"], os.environ)
    print(os.waitid(os.P_PID, children[0], os.WEXITED | os.WNOWAIT).si_status, os.waitpid(children[0], 0)[1])
    print(os.wait4(children[1], 0)[1], os.waitpid(shell, 0)[1] >> 8, os.wait()[1])
"""


def test_parent_sees_the_signal_that_its_child_got_in_a_killable_wait(work, build):
    work.copy(build("stalls.cpp")), work.copy("stuck_child.py")
    assert same_as_plain(work, "python", work.write(WAITS_FOR_STUCK_CHILDREN)).stdout == "15 15\n2 143 15\n"


def test_system_and_pclose_return_the_signal_that_the_command_got_in_a_killable_wait(work, build):
    work.copy(build("stalls.cpp")), work.copy("stuck_child.py")
    source = """
        import ctypes, os
        libc = ctypes.CDLL(None)
        libc.popen.restype = ctypes.c_void_p
        stream = ctypes.c_void_p(libc.popen(b"exec python stuck_child.py 2 0", b"r"))
        print(os.system("exec python stuck_child.py 15 0"), libc.pclose(stream), os.system("kill -KILL $$"))
    """
    assert same_as_plain(work, "python", work.write(source)).stdout == "15 2 9\n"


@pytest.mark.slow
def test_stuck_child_with_another_thread_dies_of_the_signal_itself(work, build):
    """So a static parent sees it too."""
    work.copy(build("stalls.cpp")), work.copy("stuck_child.py")
    source = """
        #include <stdio.h>
        int main(int status, char **argv) { fork() ? wait(&status) : execvp(argv[1], argv + 1); printf("%d", status); }
    """
    assert work.run("gcc", "-w", "-static", work.write(source, "parent.c"), "-o", "parent").status == 0
    assert same_as_plain(work, "./parent", "python", "stuck_child.py", 15, 1).stdout == "15"


@pytest.mark.parametrize(
    "source",
    [
        "signal.pthread_sigmask(signal.SIG_BLOCK, [15]); os.kill(os.getpid(), 15); libc.sigsuspend(bytes(128))",
        "threading.Thread(target=lambda: (open('asked').read(), os.execvp('true', ['true']))).start(); "
        "libc['raise'](15)",
    ],
    ids=["blocked but for sigsuspend", "another thread calls exec"],
)
def test_process_that_is_held_at_sigterm_dies_of_it(work, source):
    os.mkfifo(work.folder / "asked")
    slow = work.folder / work.write("#!/bin/sh\n: 1<>asked; sleep 0.3\n", "py-spy")
    slow.chmod(0o755)
    job = f"import ctypes, os, signal, threading; libc = ctypes.CDLL(None); {source}"
    assert work.run(DBGRUN, "python", "-c", job, env={"DBGRUN_PY_SPY": str(slow)}).status == -signal.SIGTERM


@pytest.mark.parametrize(("flags", "mode"), [("-std=c99", "0"), ("-std=gnu11", "os.RTLD_DEEPBIND")])
def test_library_that_calls_the_earlier_handler_survives_sigterm(work, flags, mode):
    source = """
        #include <signal.h>
        static void (*earlier)(int);
        static void on_signal(int number) { if (earlier != SIG_DFL) earlier(number); }
        void survive(void) { earlier = signal(SIGTERM, on_signal); raise(SIGTERM); }
    """
    assert work.run("gcc", flags, "-shared", "-fPIC", work.write(source, "chain.c"), "-o", "chain.so").status == 0
    job = f"import ctypes, os; ctypes.CDLL('./chain.so', {mode}).survive()"
    assert same_as_plain(work, "python", "-c", job).status == 0


def test_forked_child_that_is_pid_1_of_a_namespace_ignores_sigterm(work):
    if work.run("unshare", "--pid", "--fork", "true").status:
        pytest.skip("needs root, to make a PID namespace")
    job = work.write("""
        import ctypes, os
        ctypes.CDLL(None).unshare(0x20000000)
        if os.fork() == 0:
            os.kill(1, 15)
            print(int(open("/proc/self/status").read().split("SigCgt:")[1].split()[0], 16) >> 14 & 1)
            os._exit(0)
        print(os.wait()[1])
    """)
    assert same_as_plain(work, "python", job).stdout == "0\n0\n"


def test_signal_to_the_group_in_the_jobs_first_moment_arrives_once(work):
    script = "trap 'echo got' USR1; trap 'exit 0' USR2; kill -USR1 0; echo ready; while :; do read -r line; done"
    process = work.start(DBGRUN, "sh", "-c", script, start_new_session=True)
    assert read_until(process.stdout, "ready") == "got\nready\n"
    process.send_signal(signal.SIGUSR2)
    assert (process.wait(PATIENCE), process.stdout.read()) == (0, b"")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_exception_stands_if_its_process_is_ended_while_its_values_are_read(work, number):
    slow_dbgrun = f"""
        import os, time
        from debugtool.cli.main import main
        from debugtool.job import values

        def end_it_meanwhile(process, *arguments, **options):
            os.kill(process.pid, {number:d})
            while process.ended is None:
                time.sleep(0.01)

        values.read_for_exceptions = end_it_meanwhile
        main()
    """
    work.run("python", work.write(slow_dbgrun, "slow.py"), "--out", "out", "python", "-c", "raise KeyError('shard')")
    (process,) = work.report()["processes"]
    assert process["status"] == 128 + number
    assert process["failure"]["exceptions"][0]["type"] == "KeyError" and not process["failure"]["prompted"]


def test_idle_server_that_is_told_to_stop_has_not_hung(work):
    source = """
        import socket, threading
        serving = threading.Thread(target=socket.create_server(("127.0.0.1", 0)).accept)
        serving.start()
        serving.join()
    """
    process = work.start(DBGRUN, "--out", "out", "--hang-after", "2", "python", work.write(source))
    read_until(process.stderr, "the job is left alone")
    process.terminate()
    result = work.finish(process)
    assert (result.verdict["kind"], result.report["hang_after"]) == ("killed", 2), result.summary
