"""A job under a seccomp allow-list of its own, which kills it at any call that only the recorder would make."""

import ctypes.util
import signal

import pytest
from harness import DBGRUN, PATIENCE, has_stack, read_until, same_as_plain, wait_until

from debugtool.target.binary.code import recorder_symbol
from debugtool.target.linux import procfs
from debugtool.target.linux.sleepers import sleeper

LOAD = "import ctypes, os; box = ctypes.CDLL('./allow_list.so')\n"
THROWER = "box.allow_futex(); box.start_thread()\n"
THROWS = "box.throw_and_catch(); box.throw_on_thread()\n"
WITH_LIBSECCOMP = """
seccomp, KILL_PROCESS, ALLOW, SETS_NO_NEW_PRIVS = ctypes.CDLL("libseccomp.so.2"), 0x80000000, 0x7FFF0000, 3
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(KILL_PROCESS))
box.forbid_new_privileges_unseen(), seccomp.seccomp_attr_set(rules, SETS_NO_NEW_PRIVS, 0)
for number in filter((-1).__ne__, map(box.allowed_call, range(20))):
    seccomp.seccomp_rule_add(rules, ALLOW, number, 0)
assert seccomp.seccomp_load(rules) == 0
"""
WAYS_IN = {
    "prctl": "box.forbid_new_privileges(); assert box.install() == 0\n",
    "ctypes": "ctypes.CDLL('libc.so.6').prctl(38, *map(ctypes.c_ulong, (1, 0, 0, 0))); assert box.install() == 0\n",
    "libseccomp": WITH_LIBSECCOMP,
}


@pytest.fixture
def job(work, build):
    work.copy(build("allow_list.cpp"))
    return lambda source: ["python", work.write(LOAD + source)]


@pytest.mark.parametrize("way", WAYS_IN)
def test_job_throws_prints_and_exits(work, job, way):
    if way == "libseccomp" and not ctypes.util.find_library("seccomp"):
        pytest.skip("needs libseccomp2")
    result = same_as_plain(work, *job(THROWER + WAYS_IN[way] + THROWS))
    assert (result.status, result.stderr) == (0, "caught\ncaught\n")


@pytest.mark.parametrize("ending", ["pass", "os._exit(0)"])
def test_job_that_never_throws_needs_not_even_futex(work, job, ending):
    result = same_as_plain(work, *job(f"os.environ['A'] = 'b'\n{WAYS_IN['prctl']}box.say(b'done'); {ending}"))
    assert (result.status, result.stderr) == (0, "done\n")


FAILURES = {
    "exception": ("", "raise KeyError(5)", 1),
    "sys.exit": ("", "import sys; sys.exit(3)", 3),
    "os._exit": ("", "os._exit(3)", 3),
    "exit": ("libc = ctypes.CDLL(None)", "libc.exit(3)", 3),
    "segfault": ("box.allow_handlers()", "ctypes.string_at(8, 1 << 20)", -signal.SIGSEGV),
    "abort": ("box.allow_to_abort(); box.allow_handlers()", "os.abort()", -signal.SIGABRT),
    "kill": ("box.allow_to_fork(); pid = os.getpid()", "os.kill(pid, 15)", -signal.SIGTERM),
}


@pytest.mark.parametrize("threads", ["", THROWER], ids=["one thread", "two"])
@pytest.mark.parametrize("failure", FAILURES)
def test_job_fails_as_it_would_have(work, job, failure, threads):
    before, statement, status = FAILURES[failure]
    source = f"{LOAD}{threads}\n{before}\n{WAYS_IN['prctl']}{statement}"
    plain, watched = work.run("python", "-c", source), work.dbgrun("python", "-c", source)
    assert plain.status == watched.status == status
    assert watched.stderr.startswith(plain.stderr)
    if not threads:
        assert "seccomp" in " ".join(watched.report["processes"][0]["notes"])
    elif failure != "kill":
        assert has_stack(watched.report, "<module>")


def test_job_forks_children_that_fail_and_kills_one(work, job):
    source = f"""box.allow_to_fork(); box.allow_handlers(); box.throw_and_catch()
{WAYS_IN["prctl"]}
def status_of(action):
    child = os.fork()
    if not child:
        action()
    elif action is spin:
        os.kill(child, 9)
    box.say(b"%d" % os.waitpid(child, 0)[1])
def spin():
    while True: pass
for action in (lambda: os._exit(3), lambda: ctypes.string_at(8, 1 << 20), spin):
    status_of(action)
"""
    assert same_as_plain(work, *job(source)).stderr.split() == ["caught", "768", "11", "9"]


def test_filter_that_gave_no_sign_is_found_from_outside(work, job):
    source = f"{THROWER}box.forbid_new_privileges_unseen(); print(os.getpid(), box.install(), 'in')"
    process = work.start(DBGRUN, *job(f"{source}; os.read(0, 1)\n{THROWS}"))
    pid, result, _ = read_until(process.stdout, "in").split()
    address = recorder_symbol(int(pid), "dbgrun_sandbox")
    with procfs.Memory(int(pid)) as memory:
        wait_until(lambda: memory.read(address, 1) != b"\0")
    finished = work.finish(process, b"\n")
    assert (result, finished.status, finished.stderr) == ("0", 0, "caught\ncaught\n")


@pytest.mark.parametrize("start", [[], [DBGRUN]], ids=["plain", "under dbgrun"])
def test_job_in_a_timed_wait_survives_a_capture_and_dies_of_sigterm(work, job, start):
    command = job(f"print(os.getpid()); box.allow_futex(); {WAYS_IN['prctl']}box.wait_for_a_day()")
    process = work.start(*start, *command)
    read_until(process.stderr, "waiting")
    pid = int(read_until(process.stdout, "\n"))
    wait_until(lambda: (asleep := sleeper(pid, pid)) and asleep.call == "futex")
    assert work.attach(process.pid).report
    process.terminate()
    assert process.wait(PATIENCE) == -signal.SIGTERM


def test_throw_on_a_thread_is_still_placed_once_the_recorder_keeps_quiet(work, job, native):
    source = """
import concurrent.futures, native
box.forbid_new_privileges()
concurrent.futures.ThreadPoolExecutor().submit(lambda: native.look_up(5)).result()
"""
    result = work.dbgrun(*job(source))
    assert result.status == 1 and has_stack(result.report, "sample::look_up", "<lambda>")


def test_prctl_through_ctypes_is_as_it_was(work):
    source = """
        import ctypes
        libc = ctypes.CDLL("libc.so.6", use_errno=True)
        print(libc.prctl(-1), ctypes.get_errno(), libc.prctl is libc.prctl, libc.prctl.__name__)
        print(hasattr(ctypes.CDLL, "prctl"), type(libc.prctl) is type(libc.getpid), ctypes.CDLL(None).prctl(-1))
    """
    assert same_as_plain(work, "python", work.write(source)).status == 0
