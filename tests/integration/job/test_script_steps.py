"""The Pythons of a launch script are its steps. They inherit its rank, and the script decides what their ends mean."""

import os

import pytest
from harness import DBGRUN, MPIRUN, torchrun

POD = {"RANK": "1", "WORLD_SIZE": "2"}
# What comes after dbgrun and before the script, the variables from outside, and the script's first line.
SOURCES_OF_RANK = {
    "pod": ([], POD, ""),
    "srun": ([], {"SLURM_PROCID": "1", "SLURM_NTASKS": "2"}, ""),
    "export": ([], {}, "export RANK=1 WORLD_SIZE=2"),
    "mpirun": ([*MPIRUN, "-n", "2"], {}, ""),
    "mpirun and export": ([*MPIRUN, "-n", "2"], {}, "export RANK=$OMPI_COMM_WORLD_RANK"),
    "own launcher": (["python", "start.py"], {}, ""),
    "loop": (["bash", "loop.sh"], {}, ""),
}
LAUNCHER = """
    import os, subprocess, sys
    scripts = [subprocess.Popen(sys.argv[1:], env=dict(os.environ, RANK=rank, WORLD_SIZE="2")) for rank in "01"]
    if "DETACH" not in os.environ:
        for script in scripts:
            script.wait()
"""
TRAIN = """
    import os
    def train():
        names = ("RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID")
        assert next(os.environ[name] for name in names if name in os.environ) != "1", "loss is nan"
    train()
"""
# It lives until the test removes the file, so a dbgrun that waited for it would never return.
BOARD = """
    import os, time
    open(f"board{os.getppid()}", "w")
    while os.path.exists("board.py"):
        time.sleep(0.05)
"""
START_BOARD = "python board.py >/dev/null 2>&1 </dev/null &"


@pytest.fixture(autouse=True)
def programs(work):
    work.write(LAUNCHER, "start.py")
    work.write('for rank in 0 1; do RANK=$rank WORLD_SIZE=2 "$@" & done; wait', "loop.sh")
    work.write(TRAIN, "train.py")
    work.write("import flash_attn_is_optional", "check.py")
    work.write("print('done')", "fine.py")
    work.write(BOARD, "board.py")
    yield
    os.remove(work.folder / "board.py")


def run_script(work, source_of_rank, script, *options, env=None):
    launcher, variables, first_line = SOURCES_OF_RANK.get(source_of_rank, ([], {}, ""))
    work.write(f"{first_line}\n{script}\n", "launch.sh")
    return work.run(DBGRUN, *options, *launcher, "bash", "launch.sh", env=variables | (env or {}))


def diagnose_script(work, source_of_rank, script, **options):
    return run_script(work, source_of_rank, script, "--out", "out", **options)


@pytest.mark.parametrize("source_of_rank", SOURCES_OF_RANK)
def test_optional_steps_and_side_processes_leave_a_healthy_script_as_it_is(work, source_of_rank):
    script = f"""
        {START_BOARD}
        until [ -e board$$ ]; do sleep 0.01; done
        timeout 100 python check.py || echo skipped
        python fine.py
        python -c 'import wandb_is_optional' && echo uploaded
        (while [ -e /proc/$$ ]; do sleep 0.01; done; exec python board.py) >/dev/null 2>&1 </dev/null &
    """
    result = run_script(work, source_of_rank, script)
    assert (result.status, "dbgrun" in result.stderr) == (0, False), result.stderr
    assert not (work.folder / "dbgrun-out").exists()


@pytest.mark.parametrize("source_of_rank", ["pod", "export", "mpirun"])
@pytest.mark.parametrize("script", [START_BOARD, "python -c 'import os; os.abort()'; true"], ids=["side", "crash"])
def test_only_python_of_a_script_is_no_rank_of_its_own(work, source_of_rank, script):
    assert run_script(work, source_of_rank, script).status == 0


def test_side_process_whose_script_ends_just_as_dbgrun_meets_it_is_not_waited_for(work):
    """It must not pass for a child of mpirun, which the other rank keeps alive meanwhile."""
    late_dbgrun = """
        import time
        from debugtool.cli.main import main
        from debugtool.job import table
        from debugtool.target.linux import procfs

        def read_late(pid, read=table.Starter):
            open("met", "w").close()
            while procfs.is_running(pid) and procfs.stat(pid).name == "bash":
                time.sleep(0.01)
            return read(pid)

        table.Starter = read_late
        main()
    """
    script = f"""
        if [ $OMPI_COMM_WORLD_RANK = 0 ]; then
            {START_BOARD}
            until [ -e met ]; do sleep 0.01; done
        else
            until compgen -G 'board[0-9]*' >/dev/null; do sleep 0.01; done
        fi
    """
    command = [*MPIRUN, "-n", "2", "bash", work.write(script, "launch.sh")]
    assert work.run("python", work.write(late_dbgrun, "late.py"), *command).status == 0


@pytest.mark.parametrize("source_of_rank", SOURCES_OF_RANK)
def test_step_that_ends_its_script_is_reported_as_the_rank(work, source_of_rank):
    script = f"set -e\n{START_BOARD}\npython check.py || true\npython fine.py\npython train.py\necho finished"
    result = diagnose_script(work, source_of_rank, script)
    assert (result.status, result.verdict["ranks"], result.verdict["confidence"]) == (1, [1], "certain")
    assert result.summary.startswith("rank 1 failed: AssertionError: loss is nan")
    assert not any(word in result.summary for word in ("attempt", "jobs", "flash_attn"))


@pytest.mark.heavy
def test_steps_under_torchrun_and_before_it(work):
    work.write(f"{START_BOARD}\npython fine.py\npython check.py || true\n", "task.sh")
    launch = " ".join(torchrun(2, "--no-python", "bash", "task.sh"))
    assert run_script(work, "pod", f"{START_BOARD}\npython check.py || true\n{launch}").status == 0


@pytest.mark.parametrize("step", ["python train.py | cat", "python train.py || echo failed"])
def test_failure_that_a_script_drops_is_reported_with_its_rank_and_keeps_the_status(work, step):
    result = diagnose_script(work, "pod", f"python fine.py\n{step}")
    assert (result.status, result.verdict["ranks"]) == (0, [1])


@pytest.mark.parametrize("number", [9, 15])
@pytest.mark.parametrize("status", [0, 3])
def test_script_that_kills_its_side_process_has_not_lost_a_rank(work, number, status):
    work.write(
        "import glob, time\nwhile not glob.glob('board[0-9]*'): time.sleep(0.01)\nraise SystemExit(4)", "wait.py"
    )
    script = f"{START_BOARD}\npython wait.py || true\nkill -{number} $!\nwait\nexit {status}"
    result = run_script(work, "pod", script)
    assert (result.status, "dbgrun" in result.stderr) == (status, False), result.stderr


@pytest.mark.parametrize(("script", "status"), [("python train.py\nexit $?", 1), ("python train.py\necho done", 0)])
def test_scripts_source_stands_in_for_a_status_that_nobody_saw(work, script, status):
    """Before Linux 6.15, a process that its parent has reaped tells nothing."""
    without_statuses = "from debugtool.job import starters; starters.final_status = lambda *_: None"
    dbgrun = f"{without_statuses}; from debugtool.cli.main import main; raise SystemExit(main())"
    result = work.run("python", "-c", dbgrun, "python", "start.py", "bash", work.write(script, "launch.sh"))
    assert result.status == status and "rank 1 failed" in result.stderr


def test_scripts_that_outlive_their_launcher_are_waited_for(work):
    script = "while [ -e /proc/$PPID -a $PPID != $DBGRUN ]; do sleep 0.01; done\npython train.py\nexit $?"
    work.write('DBGRUN=$PPID exec python start.py "$@"', "detach.sh")
    work.write(script, "launch.sh")
    result = work.dbgrun("sh", "detach.sh", "bash", "launch.sh", env={"DETACH": "1"})
    assert (result.status, result.verdict["ranks"]) == (1, [1])


@pytest.mark.parametrize(
    "start",
    [
        "RANK=$rank python train.py &",
        "RANK=$rank timeout 100 python train.py &",
        "(RANK=$rank python train.py | cat) &",
        "(export RANK=$rank; python check.py || true; python train.py; exit $?) &",
        "export RANK=$rank; python check.py || true; python train.py &",
    ],
)
def test_rank_that_a_scripts_own_loop_loses_sets_the_status(work, start):
    result = diagnose_script(work, "pod", f"for rank in 0 1; do {start} done; wait")
    assert (result.status, result.verdict["ranks"]) == (1, [1])
    assert "flash_attn" not in result.summary


def test_side_process_is_no_peer_of_the_ranks_that_its_script_numbers(work):
    ranks = "for rank in 4 5; do RANK=$rank python fine.py & started+=($!); done; wait ${started[@]}"
    assert run_script(work, "srun", f"{START_BOARD}\nuntil [ -e board$$ ]; do sleep 0.01; done\n{ranks}").status == 0


@pytest.mark.parametrize("source_of_rank", ["none", "pod"])
@pytest.mark.parametrize(
    "probe",
    [
        "python check.py || true",
        "if ! python check.py; then echo missing; fi",
        "python -c 'import flash_attn_is_optional' || FLASH=0",
        "python check.py\nif [ $? -ne 0 ]; then echo missing; fi",
        "python check.py 2>/dev/null && FLASH=1",
        "bash probe.sh || { echo missing; true; }",
    ],
)
def test_probe_is_not_blamed_for_a_later_failure_of_its_script(work, source_of_rank, probe):
    work.write("set -e\npython check.py\necho found", "probe.sh")
    result = diagnose_script(work, source_of_rank, f"{probe}\ncp missing.bin elsewhere.bin")
    assert (result.status, result.verdict["confidence"], result.verdict["ranks"]) == (1, "unknown", [])
    assert "flash_attn" not in result.summary


def test_last_failure_of_a_script_leads_and_an_unchecked_one_is_mentioned(work):
    result = diagnose_script(work, "none", "python check.py\nRANK=1 python train.py")
    assert result.summary.startswith("rank 1 failed: AssertionError")
    assert any("check.py (pid" in point and "flash_attn" in point for point in result.verdict["evidence"])


@pytest.mark.parametrize(
    ("script", "confidence"),
    [
        ("python train.py || exit 3\necho finished", "certain"),
        ("python train.py\nstatus=$?\npython fine.py\nexit $status", "likely"),
        ("python train.py\nstatus=$?\necho done\nexit $status", "certain"),
        ("try() { python train.py; }\ntry || true\ncp missing.bin elsewhere.bin", "likely"),
        ("python train.py\ncp missing.bin elsewhere.bin", "likely"),
    ],
)
def test_failure_that_a_script_may_have_passed_on_is_still_the_verdict(work, script, confidence):
    result = diagnose_script(work, "pod", script)
    assert result.summary.startswith("rank 1 failed: AssertionError")
    assert (result.verdict["confidence"], "attempt" in result.summary) == (confidence, False)


def test_probe_is_not_blamed_for_a_time_limit(work):
    work.write("python check.py || true\npython board.py\n", "launch.sh")
    result = work.dbgrun("--timeout", "2", "sh", "launch.sh", env=POD)
    assert result.status == 124 and "flash_attn" not in result.summary
