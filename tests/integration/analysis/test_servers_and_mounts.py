"""A job on one host that waits for a server or a mount."""

import os
import signal

import pytest
from harness import DBGRUN, read_until
from host_faults import silent_mount
from testbed import require

SERVER = """
    import socket, sys, threading
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], "listening", flush=True)
    client = listener.accept()[0]
    while client.recv(1) == b"?":
        client.send(b"!")
    while sys.argv[1] == "busy":
        pass
    threading.Event().wait()
"""
CLIENT = """
    import socket, sys, threading
    server = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
    def ask(request):
        server.sendall(request)
        return server.recv(1)
    ask(b"?")
    print("connected", flush=True)
    sys.stdin.readline()
    if sys.argv[2] == "aside":
        threading.Thread(target=ask, args=[b"metrics"], daemon=True).start()
        lock = threading.Lock()
        with lock:
            lock.acquire()
    server.settimeout(5 if sys.argv[2] == "impatient" else None)
    with server:
        ask(b"query")
"""
# Without its capabilities, root may read no more of the host than any other user.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
DROP = "add table ip t; add chain ip t c { type filter hook input priority 0; }; add rule ip t c tcp dport %s drop"


@pytest.fixture
def inside(work):
    """The words that run a command in network and mount namespaces of the test's own."""
    require("nft")
    keeper = work.start("unshare", "--net", "--mount", "sh", "-c", "ip link set lo up; echo up; read line")
    read_until(keeper.stdout, "up")
    return ["nsenter", "--target", str(keeper.pid), "--net", "--mount", "env", f"--chdir={work.folder}"]


def ask_server(work, prefix=(), server_mode="idle", client_mode="plain", fault=lambda server, port: None):
    server = work.start(*prefix, *UNPRIVILEGED, "python", work.write(SERVER, "server.py"), server_mode)
    port = read_until(server.stdout, "listening").split()[0]
    command = [*UNPRIVILEGED, DBGRUN, "--out", "out", "--hang-after", 0 if client_mode == "impatient" else 3]
    job = work.start(*prefix, *command, "python", work.write(CLIENT), port, client_mode)
    read_until(job.stdout, "connected")
    fault(server, port)
    job.stdin.write(b"\n")
    read_until(job.stderr, "paste into an issue")
    return work.report()["verdict"], server.pid, port


def dropping(work, inside):
    return lambda server, port: work.run(*inside, "nft", DROP % port)


@pytest.mark.parametrize("client", ["plain", pytest.param("impatient", marks=pytest.mark.slow)])
def test_server_whose_packets_are_dropped_is_named_by_its_address(work, inside, client):
    verdict, _, port = ask_server(work, inside, client_mode=client, fault=dropping(work, inside))
    assert (verdict["cause"], verdict["pattern"], verdict.get("suspect_hosts")) == (
        "network",
        "unreachable_server",
        None,
    )
    assert f"the server at 127.0.0.1:{port} cannot be reached" in verdict["summary"]
    assert "5 unacknowledged bytes" in verdict["summary"]
    assert ("raised TimeoutError" in verdict["summary"]) == (client == "impatient")


def test_dropped_packets_of_a_background_thread_do_not_explain_a_deadlock(work, inside):
    verdict, _, _ = ask_server(work, inside, client_mode="aside", fault=dropping(work, inside))
    assert verdict["cause"] == "code"
    assert "cannot be reached" not in verdict["summary"]


@pytest.mark.parametrize(
    ("mode", "words"),
    [
        ("idle", "is not working: it sleeps in futex; it has not read the last 4 bytes"),
        pytest.param("busy", "is working", marks=pytest.mark.slow),
        pytest.param("stopped", "is stopped by a signal; it has not read the last 5 bytes", marks=pytest.mark.slow),
    ],
)
def test_server_on_the_same_host_is_named_with_what_it_does(work, mode, words):
    def fault(server, port):
        if mode == "stopped":
            server.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, server.pid, os.WSTOPPED)

    verdict, pid, port = ask_server(work, server_mode=mode, fault=fault)
    assert f"(pid {pid}) at 127.0.0.1:{port}, which {words}" in verdict["summary"]
    assert verdict["cause"] == "unknown"


@pytest.mark.skipif(not os.path.exists("/dev/fuse"), reason="needs FUSE")
def test_stalled_mount_is_named_with_its_server_and_all_ranks_that_wait_on_it(work, inside):
    (work.folder / "link").symlink_to("share/data")
    source = """
        import os
        rank = os.environ["RANK"]
        os.stat("link/index") if rank == "2" else open(f"share/shard-{rank}")
    """
    with silent_mount(work, inside) as share:
        job = work.start(*inside, *UNPRIVILEGED, DBGRUN, "--out", "out", "--hang-after", 3, *work.ranks(3, source))
        read_until(job.stderr, "paste into an issue")
        verdict = work.report()["verdict"]
    assert (verdict["cause"], verdict["ranks"], verdict.get("suspect_hosts")) == ("storage", [0, 1, 2], None)
    assert f"the mount {share} (fuse.examplefs, from filer:/datasets) does not answer" in verdict["summary"]
    assert f"ranks 0-1 are waiting in openat on {share}/shard-0 and 1 other file" in verdict["summary"]
    assert f"rank 2 is waiting in stat on {share}/data/index" in verdict["summary"]


def test_named_pipe_is_no_stalled_mount(work):
    os.mkfifo(work.folder / "fifo")
    job = work.start(DBGRUN, "--out", "out", "--hang-after", 1, "python", work.write("open('fifo')"))
    read_until(job.stderr, "paste into an issue")
    assert work.report()["verdict"]["cause"] == "unknown"


@pytest.mark.slow
def test_job_whose_source_and_home_are_on_the_stalled_mount_gets_its_report(work, inside):
    (work.folder / "share").mkdir()
    source = "import sys\ndef load(): open(__file__)\nprint('started', flush=True); sys.stdin.readline(); load()"
    script, home = work.folder / work.write(source, "share/job.py"), {"HOME": str(work.folder / "share")}
    job = work.start(*inside, DBGRUN, "--out", "out", "--hang-after", 3, "python", script, env=home)
    read_until(job.stdout, "started")
    with silent_mount(work, inside):
        job.stdin.write(b"\n")
        read_until(job.stderr, "paste into an issue")
        verdict = work.report()["verdict"]
    assert verdict["cause"] == "storage" and "at load (job.py:2)" in verdict["summary"]
