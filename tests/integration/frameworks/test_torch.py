"""Real torch.distributed jobs on gloo."""

import pytest
from harness import DBGRUN, has_stack, read_until, torchrun, wait_until
from torch_jobs import HEAD, KILL_HANGS, job


def test_throw_on_a_gloo_thread_is_joined_to_the_wait(work):
    name = job(
        work, "def drain(work): work.wait()\ndrain(dist.all_reduce(torch.ones(8, dtype=torch.int16), async_op=True))\n"
    )
    result = work.dbgrun(*torchrun(2, name))
    assert result.status == 1 and "Invalid scalar type" in result.summary
    assert has_stack(result.report, "Allreduce", "ProcessGroupGloo::runLoop")
    assert has_stack(result.report, "c10d::Work::wait", "drain")


@pytest.mark.heavy
def test_rank_with_the_odd_size_is_blamed_and_not_the_peer_that_aborts(work):
    name = job(work, """
        pending = dist.all_reduce(torch.ones(100_000 if rank == 2 else 1000), async_op=True)
        pending.wait()
    """)  # fmt: skip
    result = work.dbgrun(*torchrun(3, name))
    assert (result.verdict["ranks"], result.verdict["confidence"]) == ([2], "likely")
    assert any("rank 2" in line and "100000" in line for line in result.verdict["evidence"])


def test_victim_that_reports_first_is_not_blamed(work):
    name = job(work, """
        try:
            {0: "label"}[rank]
            dist.all_reduce(torch.ones(4))
        finally:
            dist.destroy_process_group()
            time.sleep(rank)
    """)  # fmt: skip
    result = work.dbgrun(*torchrun(2, name))
    assert result.verdict["ranks"] == [1] and "KeyError" in result.summary
    assert result.rank(0)["failure"]["consequence"]


@pytest.mark.heavy
def test_spawned_rank_and_the_throw_in_its_dataloader_worker(work):
    name = job(work, """
        class Records(torch.utils.data.Dataset):
            def __len__(self): return 1
            def __getitem__(self, index): return torch.ones(3).view(2)
        def main(number):
            if number == 1:
                list(torch.utils.data.DataLoader(Records(), num_workers=1, multiprocessing_context="fork"))
        if __name__ == "__main__":
            torch.multiprocessing.spawn(main, nprocs=2)
    """, HEAD)  # fmt: skip
    result = work.dbgrun("python", name)
    assert (result.status, result.verdict["ranks"]) == (1, [1])
    assert has_stack(result.rank(1)["failure"], "at::native::view", "__getitem__", "_worker_loop")


@pytest.mark.heavy
def test_crash_of_a_dataloader_worker_is_its_ranks_failure(work):
    name = job(work, """
        import ctypes
        def load(batch): return ctypes.string_at(8) if rank == 1 else batch
        list(torch.utils.data.DataLoader([1], num_workers=1, collate_fn=load))
        dist.barrier()
    """)  # fmt: skip
    result = work.dbgrun(*torchrun(2, name))
    assert (result.verdict["kind"], result.verdict["ranks"]) == ("crash", [1])
    assert "of rank 1 failed: SIGSEGV, null pointer" in result.summary


def test_rank_that_torchrun_restarts_has_recovered(work):
    name = work.write(
        "import os\nassert (os.environ['RANK'], os.environ['TORCHELASTIC_RESTART_COUNT']) != ('1', '0')\n"
    )
    result = work.dbgrun(*torchrun(2, "--max-restarts", "1", name))
    assert (result.status, result.verdict["ranks"], result.verdict["recovered"]) == (0, [1], True)


@pytest.mark.heavy
def test_fsdp2_rank_that_skips_a_step(work):
    name = job(work, """
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard
        model = fully_shard(torch.nn.Linear(8, 8), mesh=init_device_mesh("cpu", (3,)))
        for step in range(3):
            if (rank, step) != (1, 1):
                model(torch.ones(2, 8)).sum().backward()
        dist.barrier()
    """)  # fmt: skip
    result = work.dbgrun(*KILL_HANGS, *torchrun(3, name))
    assert (result.status, result.verdict["ranks"], result.verdict["pattern"]) == (124, [1], "different_collectives")
    assert "FSDP's all_gather" in result.summary and "barrier" in result.summary
    assert result.rank(1)["collectives"][0]["operation"] == "barrier"


def test_hang_is_followed_from_a_collective_to_a_lock_in_a_worker(work):
    name = job(work, """
        import threading
        lock = threading.Lock()
        def load(batch):
            with lock: return batch
        if rank == 1: lock.acquire()
        list(torch.utils.data.DataLoader([1], num_workers=1, collate_fn=load, multiprocessing_context="fork"))
        dist.all_reduce(torch.ones(1))
    """)  # fmt: skip
    result = work.dbgrun(*KILL_HANGS, *torchrun(2, name))
    assert (result.status, result.verdict["ranks"], result.verdict["pattern"]) == (124, [1], "inherited_lock")
    assert [edge["call"] for edge in result.verdict["waits"]] == ["all_reduce", "DataLoader"]


@pytest.mark.heavy
def test_groups_used_in_opposite_orders_have_no_culprit(work):
    name = job(work, """
        groups = [dist.new_group(), dist.new_group()]
        print("ready")
        dist.all_reduce(torch.ones(1), group=groups[rank])
    """)  # fmt: skip
    result = work.dbgrun(*KILL_HANGS, *torchrun(2, name))
    assert (result.status, result.verdict["ranks"], result.verdict["pattern"]) == (124, [], "symmetric_deadlock")
    assert "different process groups" in result.summary


@pytest.mark.heavy
def test_attach_finds_the_rank_that_never_started(work):
    name = job(
        work, "print('joining')\ndist.init_process_group('gloo', rank=int(os.environ['RANK']), world_size=2)\n", HEAD
    )
    process = work.start(*torchrun(1, name))
    read_until(process.stdout, "joining")
    verdict = wait_until(lambda: (found := work.attach(process.pid).verdict)["kind"] == "hang" and found)
    assert (verdict["ranks"], verdict["pattern"]) == ([1], "rank_never_started")


@pytest.mark.parametrize(
    ("absence", "kind", "pattern"),
    [("os._exit(0)", "exit", "rank_left"), ("time.sleep(10**6)", "hang", "outside_collective")],
)
@pytest.mark.heavy
def test_error_of_a_rank_that_waited_in_vain_blames_the_absent_one(work, absence, kind, pattern):
    name = job(work, f"""
        import datetime
        group = dist.new_group(timeout=datetime.timedelta(seconds=6))
        dist.barrier()
        if rank == 1: {absence}
        dist.all_reduce(torch.ones(1), group=group)
    """)  # fmt: skip
    verdict = work.dbgrun(*torchrun(2, name)).verdict
    assert (verdict["kind"], verdict["ranks"], verdict["pattern"]) == (kind, [1], pattern)


def test_pytest_runs_unchanged_and_its_crash_is_located(work):
    work.write("import ctypes\ndef test_fine(): pass\ndef test_crash(): ctypes.string_at(8)\n", "test_it.py")
    assert work.run(DBGRUN, "pytest", "-k", "fine").stderr == ""
    assert "test_crash (test_it.py:3)" in work.dbgrun("pytest").summary
