"""Reaching the nodes of a Slurm job through Slurm itself, which works where ssh to the nodes is not allowed."""

import os
import re
import subprocess
from contextlib import suppress
from typing import NamedTuple

from debugtool.cluster.hosts import parse_hosts
from debugtool.errors import DbgrunError
from debugtool.lazy_regex import lazy_regex
from debugtool.messages import say
from debugtool.observe.capture.identity import environment_of
from debugtool.target.linux import procfs

_JOB = lazy_regex(r"(?P<job>[0-9]{1,10}(?:[_+][0-9]{1,10})?)(?:\.(?P<step>[0-9]{1,10}|batch))?")
_WAIT = 30.0
_MOST_NAMED = 5
# The first with `srun --overlap`.
_OLDEST = (20, 11)
# These say where Slurm is. The rest describe the caller's own job, and would be taken for requests.
_KEPT_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")


class SlurmJob(NamedTuple):
    # As its processes have it in SLURM_JOB_ID: an array element's own, or a heterogeneous job's first component's.
    id: str
    step: str | None
    nodes: list[str]
    # For a heterogeneous job: each node's component, and the components' own ids.
    components: dict[str, str]
    component_ids: list[str]
    # It is all that was started under that id.
    is_whole: bool


class _Row(NamedTuple):
    id: str
    # `12`, `12_3`, `12_[4-9]` or `12+1`.
    name: str
    state: str
    nodes: str


def find_job(name: str) -> SlurmJob:
    match = _JOB.fullmatch(name.strip())
    if not match:
        raise DbgrunError(
            f"{name!r} is not a Slurm job id. Write it like 1234, 1234_5, 1234+1 or, for one step, 1234.0."
        )
    _check_version()
    wanted = re.sub("[0-9]+", lambda number: str(int(number[0])), match["job"])
    rows = _listed(wanted.partition("+")[0])
    leader, is_heterogeneous, _ = rows[0].name.partition("+")
    if is_heterogeneous:
        rows = _listed(leader) if leader != wanted.partition("+")[0] else rows
        chosen = rows if wanted == leader else [row for row in rows if wanted in (row.name, row.id)]
        if not chosen:
            raise DbgrunError(f"Slurm job {leader} has no component {wanted}, only {_names(rows)}.")
    else:
        chosen = [_one_of(rows, wanted)]
    running = [row for row in chosen if row.state == "RUNNING"]
    if not running:
        raise DbgrunError(
            f"Slurm job {wanted} is {chosen[0].state}, so it has no process to capture. Try again once it runs."
        )
    nodes = {node: row.name.partition("+")[2] for row in running for node in parse_hosts(row.nodes)}
    if not is_heterogeneous:
        return SlurmJob(running[0].id, match["step"], list(nodes), {}, [], True)
    return SlurmJob(leader, match["step"], list(nodes), nodes, [row.id for row in rows], running == rows)


def _one_of(rows: list[_Row], wanted: str) -> _Row:
    """Returns the row of the job or array element that the user means.

    An array's id is also that of its last element to start, and until then of all that wait.
    """
    if "+" in wanted:
        raise DbgrunError(f"Slurm job {wanted.partition('+')[0]} is not heterogeneous. Name it without the +.")
    running = [row for row in rows if row.state == "RUNNING"]
    own = next((row for row in running if wanted in (row.id, row.name)), None)
    if own is None and len(running) > 1:
        raise DbgrunError(f"Slurm job {wanted} is an array. Name one of the elements that run: {_names(running)}.")
    row = own or (running or rows)[0]
    if len(rows) > 1 and row in running:
        say(f"{wanted} is an array, and this captures its element {row.name}")
    return row


def _names(rows: list[_Row]) -> str:
    rest = len(rows) - _MOST_NAMED
    return ", ".join(row.name for row in rows[:_MOST_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")


def _listed(job: str) -> list[_Row]:
    answer = _ask("squeue", "--noheader", "--all", "--jobs", job, "--format", "%A|%i|%T|%N")
    rows = [_Row(*line.split("|")) for line in answer.stdout.splitlines() if line.count("|") == 3]
    if not rows:
        reason = answer.stderr.strip().rpartition("\n")[2] or "it is not in the queue"
        raise DbgrunError(f"cannot find Slurm job {job}: {reason}. `squeue --me` lists your jobs.")
    return rows


def _check_version() -> None:
    found = re.search(r"(\d+)\.(\d+)", _ask("squeue", "--version").stdout)
    if found and (int(found[1]), int(found[2])) < _OLDEST:
        raise DbgrunError(
            f"this is Slurm {found[0]}, and --slurm needs {_OLDEST[0]}.{_OLDEST[1]} or later. "
            "Use --hosts, which needs only ssh."
        )


def _ask(*command: str) -> "subprocess.CompletedProcess[str]":
    # SQUEUE_PARTITION and its kin filter even a job that is asked for by its id.
    env = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    try:
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=_WAIT, check=False)
    except FileNotFoundError as error:
        raise DbgrunError("squeue is not found on PATH. Run this on a Slurm login node, or use --hosts.") from error
    except subprocess.TimeoutExpired as error:
        raise DbgrunError(f"squeue gave no answer in {_WAIT:.0f} s. Use --hosts, which needs only ssh.") from error


def nodes_by_srun(job: SlurmJob) -> dict[tuple[str, ...], list[str]]:
    """Returns the nodes by the srun command that starts a step on one of them.

    Each node gets its own step, since Slurm gives up on all nodes of a step that fails on one.
    """
    inherited = [name for name in os.environ if name.startswith(("SLURM_", "SRUN_")) and name not in _KEPT_VARIABLES]
    words = (
        *("env", *(f"--unset={name}" for name in inherited)),
        *("srun", f"--jobid={job.id}", "--overlap", "--nodes=1", "--ntasks=1", "--job-name=dbgrun-attach"),
        # Before 22.05, --overlap shares only processors, and a step that asks for memory or GPUs waits for them.
        *("--mem=0", "--gres=none", "--mpi=none", "--cpu-bind=none", "--chdir=/", "--input=none", "--quiet"),
    )
    nodes: dict[tuple[str, ...], list[str]] = {}
    for node in job.nodes:
        component = [f"--het-group={job.components[node]}"] if job.components else []
        nodes.setdefault((*words, *component), []).append(node)
    return nodes


def is_in_job(pid: int, job: str, step: str | None) -> bool:
    """Returns whether the process belongs to that Slurm job and step.

    `job` is one id, or several with commas between them.
    """
    with suppress(OSError):
        variables = environment_of(pid)
        # A wiped environment can be read only by whoever may trace the process, so its parent's has to do.
        variables = variables or environment_of(procfs.stat(pid).parent)
        return variables.get("SLURM_JOB_ID") in job.split(",") and step in (
            None,
            variables.get("SLURM_STEP_ID", "batch"),
        )
    return False
