"""Healthy programs that the recorder could break run as they do without it, and their failures are still seen."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from harness import DBGRUN, JOBS, has_stack, same_as_plain

LOAD = "import ctypes, faulthandler, os, signal, sys, threading; fragile = ctypes.CDLL('./fragile.so')\n"


@pytest.fixture
def fragile(work, build):
    work.copy(build("fragile.cpp", "-Wl,-z,now"))
    return lambda source: ["python", work.write(LOAD + source)]


def compile_program(work, compiler, source, name, *flags):
    subprocess.run([compiler, "-w", source, *flags, "-o", name], check=True, cwd=work.folder)
    return f"./{name}"


def test_thread_with_the_smallest_stack_prints_throws_and_spawns(work, fragile):
    assert same_as_plain(work, *fragile("fragile.use_smallest_stack()")).stdout == "1.500000 printed\nsmall\n"


@pytest.mark.parametrize("mode", ["RTLD_LOCAL", "RTLD_GLOBAL"])
def test_lazily_bound_library_gets_the_unwinder_that_the_loader_would_give_it(work, mode):
    if "/" not in work.run("gcc", "-print-file-name=libunwind.so.8").stdout:
        pytest.skip("needs libunwind8")
    work.write('extern "C" int caught() { try { throw 7; } catch (int value) { return value; } }', "lazy.cpp")
    compile_program(work, "g++", "lazy.cpp", "lazy.so", "-shared", "-fPIC")
    job = work.write(f"""
        import ctypes, os
        libc = ctypes.CDLL(None)
        libc.dlopen.restype = ctypes.c_void_p
        ctypes.CDLL("libunwind.so.8", os.{mode})
        print(ctypes.CDLL("lazy", handle=libc.dlopen(b"./lazy.so", os.RTLD_LAZY)).caught())
    """)
    assert same_as_plain(work, "python", job).stdout == "7\n"


def test_host_program_goes_on_after_it_has_unloaded_python(work):
    library = Path(sysconfig.get_config_var("LIBDIR"), f"libpython{sysconfig.get_python_version()}.so.1.0")
    if not library.exists():
        pytest.skip("needs a shared libpython")
    host = compile_program(work, "g++", JOBS / "unloads_python.cpp", "host", "-ldl")
    result = same_as_plain(work, host, library, env={"PYTHONHOME": sys.base_prefix})
    assert (result.status, result.stdout, result.stderr) == (0, "unloaded\n", "caught\n")


SANDBOXES = {
    "seccomp": "fragile.enter_sandbox(1)",
    "seccomp by a raw system call": "fragile.enter_sandbox(0)",
    "audit hook": "sys.addaudithook(lambda event, _: event.startswith('socket.') and os._exit(9))",
}


@pytest.mark.parametrize("sandbox", SANDBOXES.values(), ids=SANDBOXES)
def test_job_that_forbids_itself_sockets_runs_and_its_failure_is_reported(work, fragile, native, sandbox):
    healthy = f"import native; {sandbox}\nfragile.use_smallest_stack()\n"
    healthy += "threading.Thread(target=native.swallow, args=[3]).start()\n"
    assert same_as_plain(work, *fragile(healthy)).status == 0
    result = work.dbgrun(*fragile(f"{healthy}native.read_at(8)"))
    assert result.status == -signal.SIGSEGV and "sample::read_at" in result.summary
    assert "KeyError: 7" in work.dbgrun(*fragile(f"{healthy}raise KeyError(7)")).summary


def test_python_that_starts_inside_a_sandbox_is_reached(work, fragile, native):
    child = "import native; native.look_up(5)"
    result = work.dbgrun(*fragile(f"fragile.enter_sandbox(0); os.execv(sys.executable, ['python', '-c', '{child}'])"))
    assert result.status == 1 and "sample::look_up" in result.summary


def test_python_in_a_network_namespace_of_its_own_is_reached(work, native):
    if work.run("unshare", "--net", "true").status:
        pytest.skip("needs root, to make a network namespace")
    result = work.dbgrun("unshare", "--net", "python", "-c", "import native; native.look_up(5)")
    assert result.status == 1 and "sample::look_up" in result.summary and "warning" not in result.stderr


SHOWS_OPTIONS = '#include <stdio.h>\n#include <stdlib.h>\nint main() { printf("%s", getenv("ASAN_OPTIONS")); }\n'
OWN_DEFAULTS = 'const char *__asan_default_options(void) { return "detect_leaks=0"; }\n'


@pytest.mark.parametrize("start", [[], ["env", "ASAN_OPTIONS=detect_leaks=0"]], ids=["directly", "with options"])
@pytest.mark.parametrize("defaults", ["", OWN_DEFAULTS], ids=["plain", "own defaults"])
def test_address_sanitizer_starts_behind_a_static_program(work, start, defaults):
    runner = compile_program(work, "gcc", JOBS / "starts_programs.c", "runner", "-static")
    test = compile_program(work, "gcc", work.write(SHOWS_OPTIONS + defaults, "test.c"), "test", "-fsanitize=address")
    assert same_as_plain(work, *start, runner, "execv", test, "none").status == 0


def test_python_behind_a_static_program_is_reached_and_sees_its_own_variables(work, native):
    runner = compile_program(work, "gcc", JOBS / "starts_programs.c", "runner", "-static")
    job = work.write("""
        import os, subprocess, sys
        print(os.environ["LD_PRELOAD"], flush=True)
        sys.exit(subprocess.call([sys.executable, "-c", "import native; native.look_up(5)"]))
    """)
    result = work.dbgrun(runner, "execv", sys.executable, job, env={"LD_PRELOAD": "libm.so.6"})
    assert result.stdout == "libm.so.6\n" and has_stack(result.report, "sample::look_up", "<module>")


def test_musl_program_starts_behind_a_static_one(work):
    if not shutil.which("musl-gcc"):
        pytest.skip("needs musl-tools")
    runner = compile_program(work, "gcc", JOBS / "starts_programs.c", "runner", "-static")
    program = compile_program(work, "musl-gcc", work.write(SHOWS_OPTIONS, "musl.c"), "musl")
    assert same_as_plain(work, runner, "execv", program, "none").status == 0


@pytest.mark.parametrize("handler", ["pass", "faulthandler.enable()"])
def test_crash_on_a_thread_that_blocks_every_signal_is_located(work, fragile, handler):
    command = fragile(f"{handler}\nfragile.crash_with_signals_blocked()")
    plain, result = work.run(*command), work.dbgrun(*command)
    assert (result.status, plain.status, plain.stderr) == (-signal.SIGSEGV, -signal.SIGSEGV, "")
    assert "decode_frame" in result.summary and "Fatal Python error" not in result.stderr


def test_fault_keeps_its_address_though_its_handler_raises_the_signal_again(work, fragile):
    summary = work.dbgrun(*fragile("fragile.crash_into_handler_that_raises_again()")).summary
    assert "SIGSEGV, null pointer" in summary and "decode_frame" in summary


def test_job_sees_and_hands_on_the_mask_that_it_has_set(work, fragile):
    source = """
def show(who):
    print(who, sorted(map(int, signal.pthread_sigmask(signal.SIG_BLOCK, []))), flush=True)
grep = ["grep", "SigBlk", "/proc/self/status"]
for chosen in (signal.valid_signals(), [signal.SIGSEGV, signal.SIGUSR1], []):
    signal.pthread_sigmask(signal.SIG_SETMASK, chosen)
    show("main")
    (thread := threading.Thread(target=show, args=["thread"])).start(), thread.join()
    __import__("subprocess").run(grep)
    os.waitpid(os.posix_spawnp("grep", grep, os.environ), 0)
    os.waitpid(os.fork() or (show("child"), os.execvp("grep", grep)), 0)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGBUS])
os.kill(os.getpid(), signal.SIGBUS)
print(signal.sigpending(), signal.sigwait([signal.SIGBUS]), fragile.handle_faults_between_masks())
"""
    result = same_as_plain(work, *fragile(source))
    assert result.status == 0 and result.stdout.endswith(" 3\n")


def test_native_crash_is_located_though_a_jvm_has_the_handler(work, native):
    java = shutil.which("java")
    library = java and next(Path(os.path.realpath(java)).parents[1].glob("lib/server/libjvm.so"), None)
    if not library:
        pytest.skip("needs a JVM")
    job = work.write(f"""
        import ctypes, native
        machine, interface = ctypes.c_void_p(), ctypes.c_void_p()
        no_options = (ctypes.c_int * 8)(0x10008)
        assert not ctypes.CDLL("{library}").JNI_CreateJavaVM(ctypes.byref(machine), ctypes.byref(interface), no_options)
        native.read_at(8)
    """)
    result = work.dbgrun("sh", "-c", f"ulimit -c 0; exec python {job}")
    failure = result.report["processes"][0]["failure"]
    assert (result.status, failure["signal"]) == (-signal.SIGABRT, "SIGSEGV")
    assert "null pointer" in result.summary and has_stack(failure, "sample::read_at", "<module>")


def test_fault_that_the_job_handles_is_not_told_of(work, native):
    """With dbgrun stopped, any message would hold the job up until it had given up on dbgrun for good."""
    job = work.write("""
        import os, signal, sys, native
        os.system(f"kill -STOP {os.getppid()}")
        for _ in range(100):
            native.survive_fault()
        os.system(f"kill -CONT {os.getppid()}")
        raise KeyError("still heard")
    """)
    assert "still heard" in work.dbgrun("python", job).summary


def test_recorder_interposes_only_what_the_manual_accounts_for():
    from debugtool.agent.recorder import LIBRARY

    listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", LIBRARY], text=True)
    exported = {line.split()[-1] for line in listing.splitlines() if " T " in line and " dbgrun_" not in line}
    manual = (JOBS.parents[1] / "debugtool/agent/recorder/README.md").read_text()
    assert "write" in exported and {name for name in exported if f"`{name}`" not in manual} == set()


def test_torchs_private_functions_are_called_only_in_versions_that_were_tested(work):
    source = """
        import sys, types
        sys.modules["torch"] = types.SimpleNamespace(__version__=sys.argv[1])
        hook = __import__("_dbgrun_hook.flight_recorder", fromlist=["serve"])
        hook._native_dump = lambda library, names: print("looked up") or []
        hook._way_to_wait(None, lambda: None)
    """
    outputs = [work.run(DBGRUN, "python", work.write(source), each).stdout for each in ("2.13.0+cpu", "2.99.0")]
    assert "looked up" in outputs[0] and outputs[1] == ""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGABRT])
def test_signal_ends_a_thread_with_a_small_alternate_stack_as_it_would_have(work, number):
    job = work.write(f"""
        import ctypes, signal
        libc, memory = ctypes.CDLL(None), ctypes.create_string_buffer(4096)
        wanted, seen = (ctypes.c_size_t * 3)(ctypes.addressof(memory), 0, 4096), (ctypes.c_size_t * 3)()
        print(libc.sigaltstack(wanted, None), libc.sigaltstack(None, seen), seen[::2] == wanted[::2])
        signal.raise_signal({number:d})
    """)
    assert same_as_plain(work, "python", job).status == -number


@pytest.mark.parametrize("trap", ["trap '' PIPE XFSZ", ":"])
@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_signals_that_a_script_ignores_stay_ignored(work, shell, trap):
    show = "grep SigIgn /proc/self/status"
    plain, watched = work.run(shell, "-c", f"{trap}; {show}; {DBGRUN} {show}; true").stdout.splitlines()
    assert watched == plain
