"""Which process is which rank, for each launcher's variables."""

import pytest

from debugtool.knowledge.ranks import Identity, place


def variables(text):
    return dict(pair.split("=") for pair in text.split())


def process(pid, parent, text="", script="train.py", **facts):
    return Identity(pid, parent, ["python", script], variables(text), **facts)


def roles(*identities):
    placements = place(identities)
    return [(placements[identity.pid].role, placements[identity.pid].rank) for identity in identities]


@pytest.mark.parametrize(
    "text",
    [
        "RANK=5 LOCAL_RANK=1 WORLD_SIZE=8",
        "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8 PMIX_RANK=5",
        "PMI_RANK=5 PMI_SIZE=8",
        "MV2_COMM_WORLD_RANK=5 MV2_COMM_WORLD_SIZE=8",
        "SLURM_PROCID=5 SLURM_NTASKS=8",
        "HOROVOD_RANK=5 HOROVOD_SIZE=8",
        "MS_ROLE=MS_WORKER MS_NODE_ID=5 RANK_ID=5 MS_WORKER_NUM=8",
        "DMLC_ROLE=worker DMLC_WORKER_ID=1 BYTEPS_LOCAL_RANK=1 BYTEPS_LOCAL_SIZE=4 DMLC_NUM_WORKER=2",
        "RANK_ID=5 RANK_SIZE=8",
        "RANK=5 WORLD_SIZE=8 SLURM_PROCID=0 SLURM_NTASKS=2",
    ],
)
def test_launchers_variables_give_rank_and_size(text):
    placement = place([process(1, None, text)])[1]
    assert (placement.role, placement.rank, placement.world_size) == ("rank", 5, 8)


@pytest.mark.parametrize("value", ["", "-1", "two", "1.0"])
def test_variable_that_is_no_rank_is_ignored(value):
    assert roles(process(1, None, f"RANK={value}")) == [("main", None)]


def test_inherited_variables_make_a_worker_of_that_rank():
    placements = place([process(1, None, "RANK=3"), process(2, 1, "RANK=3", forked=True), process(3, 2, "RANK=3")])
    assert [(placements[pid].role, placements[pid].worker_of) for pid in (2, 3)] == [("worker", 3)] * 2


def test_agent_under_srun_is_a_launcher():
    agent = process(1, None, "SLURM_PROCID=1", "agent.py")
    assert roles(agent, process(2, 1, "SLURM_PROCID=1 RANK=8")) == [("launcher", None), ("rank", 8)]


def test_launcher_that_carries_a_rank_itself():
    family = [process(1, None, "RANK=0", "start.py"), process(2, 1, "RANK=0"), process(3, 1, "RANK=1")]
    assert roles(*family) == [("launcher", None), ("rank", 0), ("rank", 1)]


@pytest.mark.parametrize(
    ("group", "master", "role"),
    [
        ((1, 2), "host:1", "rank"),
        ((0, 2), "host:1", "worker"),
        ((1, 2), "host:2", "worker"),
        ((1, 4), "host:1", "worker"),
    ],
    ids=["another rank", "inherited", "another address", "another size"],
)
def test_forked_child_of_a_rank_is_a_rank_only_if_it_has_another_in_the_same_group(group, master, role):
    parent = process(1, None, group=(0, 2), master="host:1")
    assert roles(parent, process(2, 1, forked=True, group=group, master=master)) == [
        ("rank", 0),
        (role, 1 if role == "rank" else None),
    ]


def test_lightnings_parent_is_rank_0():
    parent = process(1, None, "LOCAL_RANK=0 NODE_RANK=0 WORLD_SIZE=2")
    child = process(2, 1, "LOCAL_RANK=1 NODE_RANK=0 WORLD_SIZE=2")
    logger = process(3, 1, "LOCAL_RANK=0 NODE_RANK=0 WORLD_SIZE=2", "logger.py")
    assert roles(parent, child, logger) == [("rank", 0), ("rank", 1), ("worker", None)]


def test_scheduler_is_not_rank_0():
    assert roles(process(1, None, "MS_ROLE=MS_SCHED RANK_ID=0")) == [("scheduler", None)]


def test_process_group_overrides_the_spawn_index():
    child = process(2, 1, multiprocessing=True, argument_rank=1, group=(9, 16))
    assert roles(process(1, None), child) == [("launcher", None), ("rank", 9)]
