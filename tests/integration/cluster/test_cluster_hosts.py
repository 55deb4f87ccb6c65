"""Real sshd, Slurm, Open MPI and MPICH on three test hosts."""

import contextlib
import os
import re
import shutil
import signal
import subprocess

import psutil
import pytest
from cluster_jobs import ONE_REPORT, attach, await_ranks, plain, rank_hosts
from harness import DBGRUN, ROOT, has_stack, read_until, wait_until
from testbed import DOWN, LOGIN, require


def torchrun(node, mode):
    nodes = ["--nnodes", 2, "--node-rank", node, "--master-addr", "node1", "--master-port", 29500]
    return ["torchrun", *nodes, "cluster_job.py", "torch", mode]


def start_plain_ranks(work, on, size, *prefix, mode="hang"):
    tasks = []
    for rank in range(size):
        variables = {"RANK": str(rank), "WORLD_SIZE": str(size), "MASTER_ADDR": "node1", "MASTER_PORT": "1"}
        tasks.append(work.start(*on(f"node{rank + 1}", *prefix, *plain(mode)), env=variables))
    await_ranks(work, size)
    return tasks


def problems(report):
    return {host["name"]: host["problem"] for host in report["hosts"] if host.get("problem")}


@pytest.mark.slow
def test_attach_through_ssh_finds_the_rank_that_holds_up_a_torchrun_job(work, on, ssh):
    agents = [work.start(*on(f"node{node + 1}", *torchrun(node, "hang"))) for node in range(2)]
    await_ranks(work, 2)
    (work.folder / "hostfile").write_bytes(b"\xef\xbb\xbf# training\r\nnode1 slots=1\r\nnode2:1\r\n")
    result = attach(work, on, "--ssh", ssh, "--hosts", "hostfile", "--match", "cluster_job.py")
    assert (result.status, result.verdict["kind"], result.verdict["ranks"]) == (0, "hang", [1]), result.stderr
    assert "rank 0 waits for it in barrier" in result.summary
    assert rank_hosts(result.report) == {0: "node1", 1: "node2"}
    assert all(host["clock_error"] > 0 for host in result.report["hosts"])
    assert "of 2 hosts captured" in result.stderr
    assert [agent.poll() for agent in agents] == [None, None]


@pytest.mark.heavy
def test_crash_on_the_other_host_is_reported_once_with_the_survivor_where_it_waited(work, on):
    agents = [work.start(*on(f"node{n + 1}", DBGRUN, "--out", "out", *torchrun(n, "crash"))) for n in range(2)]
    said = "".join(agent.communicate()[1].decode() for agent in agents)
    report = work.report()
    assert [agent.returncode for agent in agents] == [1, 1]
    assert said.count(ONE_REPORT) == 1
    assert (report["verdict"]["kind"], report["verdict"]["ranks"]) == ("crash", [1])
    assert rank_hosts(report) == {0: "node1", 1: "node2"}
    assert has_stack(report["processes"][0], "synchronize")
    assert all(host["clock_error"] is not None for host in report["hosts"])
    assert sorted(os.listdir(work.folder / "out")) == ["report.md", "run.json"]


def test_hosts_that_are_down_or_cut_off_during_capture_are_named_with_their_ranks(work, on, ssh, testbed):
    start_plain_ranks(work, on, 2)
    # The wrapper stops on node2 once it has been called, until that host is unplugged.
    wrapper = work.folder / "dbgrun-gate"
    gate = f'[ "$(hostname)" != node2 ] || {{ touch {work.folder}/called; read go < {work.folder}/fifo; }}'
    wrapper.write_text(f'#!/bin/sh\n{gate}\nexec {DBGRUN} "$@"\n')
    wrapper.chmod(0o755)
    os.mkfifo(work.folder / "fifo")
    options = ["--ssh", f"{ssh} -oServerAliveInterval=2", "--remote-dbgrun", wrapper, "--hosts", "node[1-4]"]
    visitor = work.start(*on(LOGIN, DBGRUN, "attach", "--out", "out", *options, "--match", "cluster_job"))
    wait_until((work.folder / "called").exists)
    testbed.cut_off("node2")
    (work.folder / "fifo").write_text("go\n")
    result = work.finish(visitor)
    assert result.status == 0, result.stderr
    assert rank_hosts(result.report) == {0: "node1"}
    assert "nobody reported rank 1" in result.summary
    assert f"nothing came from node2, node3, {DOWN}" in result.summary
    assert "no Python process of yours" in problems(result.report)["node3"]
    assert "connect to host" in problems(result.report)[DOWN]
    assert "node2" not in (work.folder / "out/report.md").read_text()


def test_host_that_never_answers_costs_only_its_time_limit(work, on, ssh):
    wrapper = work.folder / "stuck"
    wrapper.write_text("#!/bin/sh\nexec sleep 1000\n")
    wrapper.chmod(0o755)
    options = ["--ssh", ssh, "--remote-dbgrun", wrapper, "--host-timeout", 1]
    result = attach(work, on, *options, "--hosts", "node1,node2", "--match", "x")
    assert result.status == 1
    assert "node1, node2: no answer in 1 s" in result.stderr


def test_patterns_and_paths_reach_the_remote_shell_as_text(work, on, ssh):
    trap = f"$(touch {work.folder}/ran)`touch {work.folder}/ran`'\"; touch {work.folder}/ran %h"
    result = attach(work, on, "--ssh", ssh, "--hosts", "node1", "--match", trap)
    assert f"no Python process of yours with {trap!r}"[:200] in result.stderr
    result = attach(work, on, "--ssh", ssh, "--hosts", "node1", "--match", "x", "--remote-dbgrun", trap)
    assert "node1: dbgrun is not installed there" in result.stderr
    assert not (work.folder / "ran").exists()


@pytest.mark.slow
def test_hang_with_a_task_that_has_gone_silent_is_reported_and_not_killed(work, on, testbed):
    options = ["--out", "out", "--hang-after", 2, "--on-hang", "kill"]
    tasks = start_plain_ranks(work, on, 2, DBGRUN, *options, mode="work")
    for process in testbed.processes("node2")[1:]:
        with contextlib.suppress(psutil.NoSuchProcess):  # py-spy comes and goes
            if DBGRUN in process.cmdline():
                process.send_signal(signal.SIGSTOP)
    read_until(tasks[0].stderr, "ranks that were not seen may be working")
    assert "did not answer" in problems(work.report())["node2"]
    assert tasks[0].poll() is None


def test_open_mpi_on_two_hosts_reports_a_crash_once(work, on, ssh):
    require("mpirun.openmpi")
    mpirun = ["mpirun.openmpi", "--allow-run-as-root", "--mca", "plm_rsh_agent", ssh, "--mca", "btl", "self,tcp"]
    job = [DBGRUN, "--out", "out", shutil.which("python", path=work.environment["PATH"]), "cluster_job.py"]
    result = work.run(*on(LOGIN, *mpirun, "--host", "node1,node2", *job, "mpi", "crash"))
    assert result.stderr.count(ONE_REPORT) == 1, result.stderr
    assert (result.verdict["kind"], result.verdict["ranks"]) == ("crash", [1])
    assert "rank 0 was waiting in MPI_Barrier" in result.summary
    assert rank_hosts(result.report) == {0: "node1", 1: "node2"}


def test_mpich_on_two_hosts_agrees_on_a_folder_and_reports_a_crash_once(work, on, ssh):
    require("mpiexec.hydra")
    mpiexec = ["mpiexec.hydra", "-launcher-exec", ssh, "-hosts", "node1,node2", "-n", 2]
    # Debian gives the library another name than the one that mpi4py's wheel asks for.
    (work.folder / "libmpi.so.12").symlink_to(f"/usr/lib/{os.uname().machine}-linux-gnu/libmpich.so.12")
    variables = {"MPI4PY_MPIABI": "mpich", "LD_LIBRARY_PATH": str(work.folder), "UCX_TLS": "tcp,self"}
    result = work.run(*on(LOGIN, *mpiexec, DBGRUN, "python", "cluster_job.py", "mpi", "crash"), env=variables)
    (folder,) = (work.folder / "dbgrun-out").iterdir()
    report = work.report(folder)
    assert result.stderr.count(ONE_REPORT) == 1, result.stderr
    assert (report["verdict"]["kind"], report["verdict"]["ranks"]) == ("crash", [1])
    assert "rank 0 was waiting in MPI_Barrier" in report["verdict"]["summary"]
    assert rank_hosts(report) == {0: "node1", 1: "node2"}


def test_srun_tasks_capture_before_slurm_kills_them(work, on, slurm):
    result = work.run(*on(LOGIN, "srun", "--nodes=3", "--kill-on-bad-exit", DBGRUN, *plain("raise")))
    (folder,) = (work.folder / "dbgrun-out").iterdir()
    report = work.report(folder)
    assert folder.name.startswith("slurm-")
    assert result.stderr.count(ONE_REPORT) == 1, result.stderr
    assert (report["verdict"]["kind"], report["verdict"]["ranks"]) == ("exception", [2])
    assert rank_hosts(report) == {0: "node1", 1: "node2", 2: "node3"}
    assert all(has_stack(process, "synchronize") for process in report["processes"][:2])


def submit(work, on, *command):
    words = " ".join(map(str, command))
    result = work.run(*on(LOGIN, "sbatch", "--parsable", "--nodes=2", "--output=job.log", f"--wrap=srun {words}"))
    assert result.status == 0, result.stderr
    return result.stdout.strip()


def test_attach_through_slurm_captures_that_job_and_no_other(work, on, slurm):
    job = submit(work, on, *plain("hang"))
    work.start(*on("node1", "python", "-c", "import threading; threading.Event().wait()"))
    await_ranks(work, 2)
    result = attach(work, on, "--slurm", job)
    assert result.status == 0, result.stderr
    assert len(result.report["processes"]) == len(set(rank_hosts(result.report).values())) == 2
    assert has_stack(result.rank(1), "misbehave")
    unknown = attach(work, on, "--slurm", 999999)
    assert (unknown.status, "cannot find Slurm job 999999" in unknown.stderr) == (1, True)


@pytest.mark.slow
def test_attach_through_slurm_goes_on_without_a_node_that_is_cut_off(work, on, slurm, testbed):
    job = submit(work, on, DBGRUN, *plain("hang"))
    await_ranks(work, 2)
    last = work.run(*on(LOGIN, "sh", "-c", f"scontrol show hostnames $(squeue -hj {job} -o %N)")).stdout.split()[-1]
    testbed.cut_off(last)
    result = attach(work, on, "--slurm", job, "--host-timeout", 20)
    assert list(rank_hosts(result.report)) == [0], result.stderr
    assert f"nothing came from {last}" in result.summary
    assert "rank 1" in result.summary


def test_job_that_slurm_cancels_blames_no_rank_for_the_signal(work, on, slurm):
    job = submit(work, on, DBGRUN, "--out", "out", *plain("hang"))
    await_ranks(work, 2)
    subprocess.run(on(LOGIN, "scancel", job), env=work.environment, check=True)
    wait_until(lambda: (work.folder / "out/run.json").exists() and not list(work.folder.glob("out/tasks.*")))
    report = work.report()
    assert "the job was ended by SIGTERM" in report["verdict"]["summary"]
    assert has_stack(report["processes"][0], "synchronize")
    assert has_stack(report["processes"][1], "misbehave")


@pytest.mark.slow
def test_sbatch_example_of_the_manual_ends_a_hung_torchrun_job(work, on, slurm):
    script = re.search(r"#!/bin/bash.*?train.py", (ROOT / "docs/clusters.md").read_text(), re.S)[0]
    smaller = {"=4": "=2", "300": "3", "per-node 8": "per-node 2", "train.py": "cluster_job.py torch hang"}
    for old, new in smaller.items():
        script = script.replace(old, new)
    job = work.run(*on(LOGIN, "sbatch", "--parsable", "--output=job.log", work.write(script, "job.sh"))).stdout.strip()
    wait_until(lambda: not work.run(*on(LOGIN, "squeue", "--noheader", "--jobs", job)).stdout)
    log, report = (work.folder / "job.log").read_text(), work.report(f"reports/{job}")
    assert log.count(ONE_REPORT) == 1, log
    assert "exit code 124" in log
    assert (report["verdict"]["kind"], report["verdict"]["ranks"]) == ("hang", [3])
    assert "ranks 0-2 wait for it in barrier" in report["verdict"]["summary"]


def test_script_that_runs_srun_under_dbgrun_gets_a_warning(work, on, slurm):
    job = work.start(*on(LOGIN, DBGRUN, "sh", "-c", "srun python cluster_job.py plain hang; true"))
    assert "warning: srun starts its ranks" in read_until(job.stderr, "srun dbgrun python cluster_job.py")
