"""When dbgrun may end a job: with proof for `--on-hang kill`, and without it for `--stall-timeout`."""

import ctypes
import fcntl
import mmap
import os
import pty
import signal
import socket
import sqlite3
import subprocess
import termios

import psutil
import pytest
from harness import DBGRUN, PATIENCE, free_port, mpirun, read_until, wait_until
from hung_jobs import MPI
from thread_jobs import HEARTBEAT, KILL_HANGS, hang, job, says

LEFT_RUNNING = "the job is left running"
OWN_PID = f"(pid {os.getpid()})"


def start(work, source, *options, **streams):
    return work.start(DBGRUN, *(options or KILL_HANGS), "python", job(work, source), **streams)


def reported_without_proof(process):
    said = read_until(process.stderr, LEFT_RUNNING)
    assert "suspected hang" in said and "this is not proven" in said and "confidence: certain" not in said
    return said


def ends_well(work, process):
    result = work.finish(process)
    assert result.status == 0 and "withdrawn" in result.stderr, result.stderr
    assert not (work.folder / "dbgrun-out").exists()


@pytest.mark.parametrize(
    "loop",
    [
        "while not os.path.exists('step1.pt'):\n    time.sleep(0.01)",
        "import glob\nwhile not glob.glob('*.pt'):\n    time.sleep(0.01)",
        "while True:\n    text = open('state').read()\n    if text == 'go':\n        break\n    time.sleep(0.1)",
        "import asyncio\nasync def main():\n    while not os.path.exists('step1.pt'):\n"
        "        await asyncio.sleep(0.01)\nasyncio.run(main())",
        "while not os.path.exists('step1.pt'):\n    pass",
    ],
    ids=["exists", "glob", "contents", "task", "no sleep"],
)
def test_loop_that_polls_for_another_jobs_file_is_not_ended(work, loop):
    (work.folder / "state").write_text("wait")
    process = start(work, loop)
    assert "polls for a file" in reported_without_proof(process)
    for name in ("state", "step1.pt"):
        (work.folder / name).write_text("go")
    ends_well(work, process)


def test_loop_that_polls_for_a_dead_childs_file_is_ended(work):
    source = "mp.Process(target=int, args=['bad shard']).start()\nwhile not os.path.exists('x'):\n    time.sleep(0.01)"
    assert says(hang(work, source), "died before that", "bad shard")


@pytest.mark.parametrize(
    ("take", "source"),
    [
        (fcntl.flock, "import fcntl\nfcntl.flock(open('x.lock'), fcntl.LOCK_EX)"),
        (fcntl.lockf, "import fcntl\nfile = open('x.lock', 'w')\nfcntl.lockf(file, fcntl.LOCK_EX)"),
        (fcntl.flock, "import filelock\nfilelock.FileLock('x.lock').acquire()"),
        (lambda *_: None, "import filelock\nfilelock.SoftFileLock('x.lock').acquire()"),
        (
            fcntl.flock,
            "import fcntl\nfile = open('x.lock')\ncf.ThreadPoolExecutor().submit(fcntl.flock, file, 2).result()",
        ),
    ],
    ids=["flock", "fcntl", "filelock", "lock file", "pool"],
)
def test_wait_for_a_lock_outside_the_job_names_its_holder_and_is_not_ended(work, take, source):
    with open(work.folder / "x.lock", "w") as lock:
        take(lock, fcntl.LOCK_EX)
        process = start(work, source)
        said = reported_without_proof(process)
        assert OWN_PID in said and "delete" not in said
        (work.folder / "x.lock").unlink()
    ends_well(work, process)


def test_lock_file_that_nobody_has_open_is_stale(work):
    (work.folder / "x.lock").touch()
    result = hang(work, "import filelock\nfilelock.SoftFileLock('x.lock', poll_interval=0.3).acquire()")
    assert "delete" in result.verdict["next_step"]


def test_lock_that_the_jobs_own_processes_share_is_followed(work):
    result = hang(work, """
        import fcntl
        def read(): fcntl.flock(file := open("x.lock", "w"), fcntl.LOCK_SH); shared.set(); threading.Event().wait()
        for shared in mp.Event(), mp.Event():
            mp.Process(target=read).start()
            shared.wait()
        fcntl.flock(file := open("x.lock"), fcntl.LOCK_EX)
    """)  # fmt: skip
    assert "read (job.py:3)" in result.summary.splitlines()[0]


def test_wait_for_a_database_that_another_process_has_locked(work):
    database = sqlite3.connect(work.folder / "jobs.db")
    database.execute("begin exclusive")
    process = start(work, "import sqlite3\nsqlite3.connect('jobs.db', timeout=999).execute('create table jobs (id)')")
    said = reported_without_proof(process)
    assert OWN_PID in said and "jobs.db, which" in said
    database.close()
    ends_well(work, process)


def test_wait_for_a_slow_reader_of_the_output(work):
    process = start(work, "for line in range(100_000): print(line)")
    assert f"{OWN_PID}, outside the job, to read from a pipe" in reported_without_proof(process)
    ends_well(work, process)


@pytest.mark.parametrize("is_open", [True, False], ids=["read", "open"])
def test_wait_for_the_writer_of_a_named_pipe(work, is_open):
    os.mkfifo(fifo := work.folder / "requests")
    writer = os.open(fifo, os.O_RDWR) if is_open else None
    process = start(work, "open('requests').readline()")
    assert (OWN_PID in reported_without_proof(process)) == is_open
    with open(writer or fifo, "w") as pipe:
        pipe.write("go\n")
    ends_well(work, process)


def test_wait_for_a_terminal_that_was_paused(work):
    master, terminal = pty.openpty()
    termios.tcflow(terminal, termios.TCOOFF)
    process = start(work, "print('step 1')", stdout=terminal)
    assert "waits for a terminal" in reported_without_proof(process)
    termios.tcflow(terminal, termios.TCOON)
    ends_well(work, process)
    os.close(master)
    os.close(terminal)


@pytest.mark.parametrize(
    "source",
    [
        "socket.create_connection(ADDRESS).recv(1)",
        "import asyncio\nasync def ask():\n    reader, writer = await asyncio.open_connection(*ADDRESS)\n"
        "    await reader.read(1)\nasyncio.run(ask())",
        "replies, line = queue.Queue(), socket.create_connection(ADDRESS)\n"
        "def receive(deliver): deliver(line.recv(1))\n"
        "threading.Thread(target=receive, args=[replies.put]).start()\nreplies.get()",
        # A native thread has the connection, and the caller waits on a futex, as with gRPC's and Kafka's clients.
        "import ctypes\nline = socket.create_connection(ADDRESS)\nctypes.CDLL('./client.so').request(line.fileno())",
    ],
    ids=["socket", "asyncio", "through a thread", "native client"],
)
def test_wait_for_a_server_names_it_and_is_not_ended(work, source):
    if "client.so" in source:
        client = """
            #include <future>
            #include <unistd.h>
            extern "C" void request(int line) {
                std::promise<void> reply;
                std::thread receiver([&] { char byte; if (read(line, &byte, 1)) reply.set_value(); });
                reply.get_future().wait();
                receiver.join();
            }
        """
        assert work.run("g++", "-shared", "-fPIC", "-o", "client.so", work.write(client, "client.cpp")).status == 0
    with socket.create_server(("127.0.0.1", 0)) as server:
        process = start(work, f"ADDRESS = {server.getsockname()}\n{source}")
        with server.accept()[0] as connection:
            assert f"{OWN_PID} at 127.0.0.1:{server.getsockname()[1]}" in reported_without_proof(process)
            connection.send(b".")
            ends_well(work, process)


def test_loop_that_polls_with_an_unknown_function_is_not_ended(work):
    work.write("import os\ndef status(): return os.path.exists('done')", "service.py")
    process = start(
        work, "import service\ndef is_done(): return service.status()\nwhile not is_done(): time.sleep(0.1)"
    )
    assert "polls with service.status()" in reported_without_proof(process)
    (work.folder / "done").touch()
    ends_well(work, process)


@pytest.mark.parametrize(
    "source",
    [
        "go = threading.Event()\nsignal.signal(signal.SIGUSR1, lambda *_: go.set())\ngo.wait()",
        "signal.sigwait([signal.SIGUSR1])",
    ],
    ids=["handler", "sigwait"],
)
def test_wait_for_a_signal_is_not_ended(work, source):
    assert "waits for a signal" in reported_without_proof(start(work, f"import signal\n{source}"))


@pytest.mark.parametrize(
    "source",
    [
        "while not any(memory[:4]): time.sleep(0.1)",
        "while ctypes.CDLL(None).sem_wait(ctypes.byref(ctypes.c_char.from_buffer(memory))): pass",
    ],
    ids=["flag", "semaphore"],
)
def test_wait_on_memory_that_is_shared_with_an_outsider_is_not_ended(work, source):
    (work.folder / "shared").write_bytes(bytes(64))
    with open(work.folder / "shared", "r+b") as file:
        memory = mmap.mmap(file.fileno(), 64)
    libc, semaphore = ctypes.CDLL(None), ctypes.byref(ctypes.c_char.from_buffer(memory))
    libc.sem_init(semaphore, 1, 0)
    head = "import ctypes, mmap\nmemory = mmap.mmap(os.open('shared', os.O_RDWR), 64)\n"
    process = start(work, head + source)
    said = reported_without_proof(process)
    assert "shares memory with" in said and OWN_PID in said
    libc.sem_post(semaphore)
    ends_well(work, process)


@pytest.mark.parametrize("access", ["ACCESS_READ", "ACCESS_WRITE"])
def test_loop_that_polls_a_mapped_file_which_nobody_else_has_opened_yet_is_not_ended(work, access):
    (work.folder / "flag").write_text("0")
    head = "import mmap\ndef wait_for(flag):\n    while flag[0] != ord('1'): time.sleep(0.1)\n"
    process = start(work, f"{head}wait_for(mmap.mmap(os.open('flag', os.O_RDWR), 1, access=mmap.{access}))")
    assert "waits on shared memory" in reported_without_proof(process)
    with open(work.folder / "flag", "r+") as file:
        file.write("1")
    ends_well(work, process)


def test_loop_that_polls_an_item_of_its_own_is_ended(work):
    hang(work, "state = {'ready': False}\nwhile not state['ready']: time.sleep(0.1)")


def test_wait_for_a_message_queue_is_not_ended(work):
    libc, message = ctypes.CDLL(None), (ctypes.c_long * 2)(1, 0)
    queue = libc.msgget(0, 0o600)
    try:
        process = start(work, f"import ctypes\nctypes.CDLL(None).msgrcv({queue}, (ctypes.c_long * 2)(), 8, 0, 0)")
        assert "waiting in msgrcv" in reported_without_proof(process)
        libc.msgsnd(queue, message, 8, 0)
        ends_well(work, process)
    finally:
        libc.msgctl(queue, 0, None)


@pytest.mark.parametrize(
    "source",
    [
        "import zmq\n(feed := zmq.Context().socket(zmq.PULL)).connect('{}')\nfeed.recv()",
        "import asyncio, zmq.asyncio\n(feed := zmq.asyncio.Context().socket(zmq.PULL)).connect('{}')\n"
        "async def main(): await feed.recv()\nasyncio.run(main())",
    ],
    ids=["thread", "task"],
)
def test_native_client_whose_server_is_not_up_yet_is_not_ended(work, source):
    import zmq

    address = f"ipc://@dbgrun-test-feed-{os.getpid()}"
    process = start(work, source.format(address))
    assert "may be waiting for a peer" in reported_without_proof(process)
    with zmq.Context() as context, context.socket(zmq.PUSH) as feed:
        feed.bind(address)
        feed.send(b"batch")
    ends_well(work, process)


def test_native_client_whose_server_was_a_child_that_died_is_told_of_that(work):
    process = start(work, """
        import zmq
        def serve():
            (server := zmq.Context().socket(zmq.REP)).bind("ipc://server")
            raise KeyError(server.recv())
        mp.Process(target=serve).start()
        (client := zmq.Context().socket(zmq.REQ)).connect("ipc://server")
        client.send(b"reset")
        client.recv()
    """)  # fmt: skip
    assert "which died before that: KeyError: b'reset'" in reported_without_proof(process)


CLIENT_LIBRARY = """
    import socket, threading
    def ask(address, on_answer):
        connection = socket.create_connection(address)
        threading.Thread(target=lambda: on_answer(connection.recv(1)), daemon=True).start()
"""


@pytest.mark.parametrize(
    "source",
    [
        "client.ask(address, (future := cf.Future()).set_result)\nfuture.result()",
        "client.ask(address, (answers := []).append)\nwhile not answers: time.sleep(0.1)",
    ],
    ids=["future", "flag"],
)
def test_wait_for_a_client_librarys_callback_is_not_ended(work, source):
    (work.folder / "site-packages").mkdir()
    work.write(CLIENT_LIBRARY, "site-packages/client.py")
    with socket.create_server(("127.0.0.1", 0)) as server:
        head = f"sys.path.append('site-packages')\nimport client\naddress = {server.getsockname()}\n"
        process = start(work, head + source)
        assert OWN_PID in reported_without_proof(process)
        server.accept()[0].close()
    ends_well(work, process)


def test_task_that_reads_a_named_pipe_is_not_ended(work):
    os.mkfifo(work.folder / "feed")
    process = start(work, """
        import asyncio
        async def main():
            reader, loop = asyncio.StreamReader(), asyncio.get_running_loop()
            await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), open("feed"))
            await reader.read()
        asyncio.run(main())
    """)  # fmt: skip
    with open(work.folder / "feed", "w"):
        assert "a named pipe" in reported_without_proof(process)
    ends_well(work, process)


def test_wait_for_the_end_of_an_outsider_is_not_ended(work):
    outsider = work.start("cat")
    process = start(work, f"import select\nselect.select([os.pidfd_open({outsider.pid})], [], [])")
    assert f"waits for cat (pid {outsider.pid}), outside the job, to end" in reported_without_proof(process)
    work.finish(outsider)
    ends_well(work, process)


def test_wait_for_a_named_semaphore_that_nobody_else_has_opened_yet_is_not_ended(work):
    libc, name = ctypes.CDLL(None), b"/dbgrun-test-%d" % os.getpid()
    libc.sem_open.restype = ctypes.c_void_p
    process = start(work, f"""
        import ctypes
        libc = ctypes.CDLL(None)
        libc.sem_open.restype = ctypes.c_void_p
        libc.sem_wait(ctypes.c_void_p(libc.sem_open({name}, os.O_CREAT, 0o600, 0)))
    """)  # fmt: skip
    try:
        assert "a semaphore" in reported_without_proof(process)
        libc.sem_post(ctypes.c_void_p(libc.sem_open(name, 0)))
    finally:
        libc.sem_unlink(name)
    ends_well(work, process)


def test_outsiders_file_lock_that_an_executor_wants_is_no_deadlock(work):
    source = "import asyncio, fcntl\nasync def main(): await asyncio.to_thread(fcntl.flock, open('x.lock'), 2)\n"
    with open(work.folder / "x.lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        process = start(work, f"{source}asyncio.run(main())")
        assert "deadlock" not in reported_without_proof(process)
    ends_well(work, process)


@pytest.mark.slow
def test_rank_that_waits_for_one_which_another_command_has_started_is_not_ended(work):
    work.write(f"""
        import sys, torch.distributed as dist
        dist.init_process_group("gloo", "tcp://127.0.0.1:{free_port()}", rank=int(sys.argv[1]), world_size=2)
        print("joined")
        sys.stdin.read()
        dist.barrier()
    """)  # fmt: skip
    other = work.start("python", "job.py", 1)
    options = "--hang-after", "5", "--on-hang", "kill"
    process = work.start(DBGRUN, *options, "python", "job.py", 0, stdin=subprocess.DEVNULL)
    assert "not running any more" not in read_until(process.stderr, "a busy rank that dbgrun does not see")
    assert work.finish(other).status == work.finish(process).status == 0


@pytest.mark.slow
def test_client_of_another_jobs_store_is_not_ended(work):
    from torch.distributed import TCPStore

    store = TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    process = start(work, f"import torch\ntorch.distributed.TCPStore('127.0.0.1', {store.port}).get('plan')")
    assert OWN_PID in reported_without_proof(process)
    store.set("plan", "ready")
    ends_well(work, process)


def test_handler_and_shared_memory_that_cannot_end_the_wait_do_not_hide_a_hang(work):
    hang(work, """
        import signal
        save = threading.Event()
        signal.signal(signal.SIGUSR1, lambda *_: save.set())
        mp.Semaphore(0).acquire()
    """)  # fmt: skip


def test_deadlock_is_proof_though_an_unrelated_thread_waits_for_a_server(work):
    with socket.create_server(("127.0.0.1", 0)) as server:
        result = hang(work, f"""
            def follow(): socket.create_connection({server.getsockname()}).recv(1)
            threading.Thread(target=follow).start()
            lock = threading.RLock()
            def save():
                with lock: pass
            with lock:
                (saver := threading.Thread(target=save)).start()
                saver.join()
        """)  # fmt: skip
    assert result.summary.startswith("hang: deadlock")


def test_wait_on_an_eventfd_that_no_connection_is_behind_is_proof(work):
    assert hang(work, "import select\nselect.select([os.eventfd(0)], [], [])").summary.startswith("hang:")


ALARM = "import ctypes, signal\nsignal.signal(signal.SIGALRM, lambda *_: None)\n"
MUTEX = "mutex = ctypes.create_string_buffer(64)\nfor _ in range(2): ctypes.CDLL(None).pthread_mutex_lock(mutex)\n"


@pytest.mark.parametrize(
    "source",
    [MUTEX, "signal.setitimer(0, 0.1, 0.1)\n" + MUTEX, "lock = threading.Lock()\nwith lock:\n    lock.acquire()"],
    ids=["mutex", "ticking alarm", "Lock"],
)
def test_thread_that_waits_for_its_own_mutex_is_proof_though_alarms_are_handled(work, source):
    assert says(hang(work, source, ALARM), "waits for itself")


OWN_DATABASE_LOCK = """import sqlite3
first, second = (sqlite3.connect("db", timeout=9999) for _ in range(2))
first.execute("begin exclusive")
second.execute("begin exclusive")"""


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        ("socket.create_server(('127.0.0.1', 0)).accept()", [], "not proven"),
        ("threading.Event().wait(99)", ["--hang-after", "0"], "not proven"),
        ("while True: pass", ["--hang-after", "0.5"], "not proven"),
        ("while not os.path.exists('x'):\n    print('not yet')\n    time.sleep(0.05)", [], "not proven"),
        ("for _ in range(10**6):\n    if os.path.exists('x'): break\n    time.sleep(0.05)", [], "not proven"),
        ("subprocess.run(['sleep', '999'])", [], "not proven"),
        (HEARTBEAT + "queue.Queue().get()", ["--hang-after", "0.5"], "hang: the main process is waiting in Queue.get"),
        ("input()", [], "waiting for input"),
        (OWN_DATABASE_LOCK, [], "not proven"),
    ],
    ids=["server", "timed", "busy", "logging", "bounded polling", "program", "reported", "prompt", "own database lock"],
)
def test_stall_timeout_ends_any_job_that_stands_still(work, source, options, words):
    process = start(work, source, "--out", "out", "--stall-timeout", "2", *options, stdout=-3)
    process.wait(PATIENCE)
    result = work.finish(process)
    assert result.status == 124 and says(result, words, "--stall-timeout ended the job, after 2"), result.stderr
    assert result.report["stalled"] >= 2
    assert result.summary.startswith("suspected") == (words == "not proven")


def test_stall_timeout_ends_a_job_though_nobody_reads_what_dbgrun_says(work):
    """The captures on the way restart the blocked write, which must not pass for progress."""
    source = "print(os.getpid())\nfor line in range(100_000): print(line)"
    process = start(work, source, "--hang-after", "0.5", "--stall-timeout", "3", stderr=subprocess.STDOUT)
    pid = int(read_until(process.stdout, "\n"))
    wait_until(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
    assert work.finish(process).status == 124


def test_stall_timeout_ends_a_script_that_stands_still_outside_python(work):
    result = work.dbgrun("--stall-timeout", "1", "sh", "-c", "python -c pass; sleep 999")
    assert result.status == 124 and "--stall-timeout ended the job" in result.stderr


STEPS = "def steps():\n    for step in range(40): print(step); time.sleep(0.1)\n"


@pytest.mark.parametrize(
    "source",
    [
        "(thread := threading.Thread(target=steps)).start(); thread.join()",
        "mp.Pool(1).apply(steps)",
        "total = 0\nfor step in range(40):\n    total += step\n    time.sleep(0.1)",
        "subprocess.run(['timeout', '4', 'sh', '-c', 'while :; do :; done'])",
        "for step in range(14): os.system('sleep 0.3')",
        "here, there = socket.socketpair()\n"
        "subprocess.Popen('for i in $(seq 20); do echo; sleep 0.2; done', shell=True, stdout=there)\n"
        "there.close()\nwhile here.recv(1): pass",
    ],
    ids=["thread", "worker", "quiet rounds", "busy program", "one program after another", "trickle"],
)
def test_stall_timeout_spares_a_job_that_gets_on(work, source):
    result = work.run(DBGRUN, "--stall-timeout", "1.5", "python", job(work, source, STEPS))
    assert (result.status, result.stderr) == (0, "")


def test_stall_timeout_spares_a_script_that_works_beside_an_idle_python(work):
    script = "python -c 'import signal; signal.pause()' & timeout 4 sh -c 'while :; do :; done'; kill -KILL $!"
    assert work.run(DBGRUN, "--stall-timeout", "1.5", "sh", "-c", script).status == 0


def test_stall_timeout_ends_each_run_of_a_series(work):
    result = work.run(DBGRUN, "--repeat", "2", "--stall-timeout", "1", "python", "-c", "import time; time.sleep(99)")
    assert result.status == 124 and "run 2 of 2 failed with status 124" in result.stderr


DEADLOCK = MPI + "comm.recv(source=1 - comm.rank)\n"
TIGHT_LOOP = (
    MPI + "import numpy\ndata = numpy.ones(4_000_000)\nwhile True: comm.Allreduce(MPI.IN_PLACE, data, MPI.MAX)\n"
)


def test_spinning_hang_is_reported_without_a_breakpoint(work):
    gdb = work.folder / work.write("#!/bin/sh\ntouch gdb-was-started\n", "gdb")
    gdb.chmod(0o755)
    process = work.start(DBGRUN, "--hang-after", "1", *mpirun(2, work.write(DEADLOCK)), env={"DBGRUN_GDB": str(gdb)})
    said = reported_without_proof(process)
    assert "ranks 0-1 wait for each other" in said and "--on-hang kill would check with gdb" in said
    assert not (work.folder / "gdb-was-started").exists()


def test_spinning_hang_is_not_ended_without_gdb(work):
    process = work.start(DBGRUN, *KILL_HANGS, *mpirun(2, work.write(DEADLOCK)), env={"DBGRUN_GDB": "no-such-gdb"})
    assert "gdb, which would tell them apart, is not installed" in reported_without_proof(process)
    assert process.poll() is None


def test_stall_timeout_ends_a_spinning_hang(work):
    result = work.dbgrun("--stall-timeout", "1", *mpirun(2, work.write(DEADLOCK)))
    assert result.status == 124 and result.summary.startswith("hang: deadlock")


def test_tight_loop_of_collectives_is_neither_stalled_nor_called_hung(work):
    result = work.dbgrun("--stall-timeout", "1.5", "--timeout", "8", *mpirun(2, work.write(TIGHT_LOOP)))
    assert "reached its time limit" in result.summary and not result.summary.startswith("hang")


STUCK_WORKER = """
    import signal
    def load():
        for step in range(15): print(step); time.sleep(0.1)
        print("stuck")
        threading.Event().wait()
    def work():
        signal.signal(signal.SIGTERM, lambda *_: (signal.signal(15, signal.SIG_DFL), os.kill(os.getpid(), 15)))
        load()
    def shut_down(*_):
        worker.terminate()
        for step in range(10): print("saving"); time.sleep(0.1)
        sys.exit(1)
    (worker := mp.Process(target=work)).start()
    signal.signal(signal.SIGTERM, shut_down)
    worker.join()
"""


@pytest.mark.parametrize("to_all", [False, True], ids=["to dbgrun", "to every process"])
def test_report_of_a_hang_stands_when_sigterm_follows(work, to_all):
    process = start(work, STUCK_WORKER, "--out", "out", "--hang-after", "1")
    read_until(process.stderr, LEFT_RUNNING)
    before = work.report()["verdict"]["summary"]
    for each in [process, *(psutil.Process(process.pid).children(recursive=True) if to_all else ())]:
        each.send_signal(signal.SIGTERM)
    result = work.finish(process)
    assert "load (job.py:6)" in before and result.summary == f"{before}\nthen the job was ended by SIGTERM"
    assert "withdrawn" not in result.stderr
