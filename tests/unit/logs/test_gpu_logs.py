"""`dbgrun report --logs` on the output of GPU jobs, and on NCCL's dumps."""

import pickle

import pytest
from gpu_logs import (
    ASSERT,
    LINK_DOWN,
    OUT_OF_MEMORY,
    dump_signal,
    joined,
    labelled,
    nccl_error,
    timeout,
    torchrun_ends,
    traceback,
)

from debugtool import load_run, save_run
from debugtool.observe.logs.recorder_dump import load_dump, positions_in
from debugtool.report.formats import render

RELEASES = ("2.0", "2.1", "2.2", "2.3", "2.4", "2.13")
PREFIXES = {
    "none": lambda rank: "",
    "tee": lambda rank: f"[default{rank}]:",
    "srun": lambda rank: f"{rank:2}: ",
    "srun around torchrun": lambda rank: f"{rank // 2}: [default{rank % 2}]:",
    "mpirun": lambda rank: f"[1,{rank}]<stderr>:",
    "pdsh": lambda rank: f"node{rank // 2}: ",
    "ray": lambda rank: f"\x1b[36m(RayTrainWorker pid={700 + rank}, ip=10.0.0.{rank // 2})\x1b[0m ",
    "kubectl": lambda rank: "2025-06-26T06:24:44.903881913Z ",
}


@pytest.fixture
def read(tmp_path):
    def report_on(*texts):
        (tmp_path / "slurm-17.out").write_text("".join(texts))
        run = load_run(logs=[tmp_path])
        print(render(run, "text", all_frames=False, redact=False))
        return run

    return report_on


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("prefix", PREFIXES.values(), ids=PREFIXES)
def test_every_release_under_every_launcher_names_the_rank_in_another_collective(read, release, prefix):
    operations = ["ALLREDUCE", "ALLREDUCE", "BROADCAST", "ALLREDUCE"]
    run = read(*(labelled(prefix(rank), timeout(rank, release, operation=operations[rank])) for rank in range(4)))
    assert (run.verdict.kind, run.verdict.ranks) == ("hang", [2])
    assert [process.rank for process in run.processes] == [0, 1, 2, 3]


def test_lines_that_ranks_wrote_into_each_other_are_taken_apart(read):
    lines = [timeout(rank, size=7 if rank == 1 else 1024).splitlines() for rank in range(3)]
    assert read("epoch 1:  50%|###", *(own[index] for index in range(3) for own in lines)).verdict.ranks == [1]


@pytest.mark.parametrize(
    ("operation", "blamed"),
    [
        ("_ALLGATHER_BASE", [3]),
        ("ALLGATHER", [3]),
        ("_REDUCE_SCATTER_BASE", [3]),
        ("ALLTOALL_BASE", []),
        ("SCATTER", []),
    ],
)
def test_odd_size_is_blamed_only_where_sizes_have_to_agree(read, operation, blamed):
    run = read(*(timeout(rank, operation=operation, size=96 if rank == 3 else 128) for rank in range(4)))
    assert run.verdict.ranks == blamed


@pytest.mark.parametrize("release", ["2.4", "2.13"])
def test_sequence_numbers_are_compared_only_within_the_group_that_the_status_line_names(read, release):
    run = read(timeout(0, release, 900, group="1"), timeout(1, release, 900, group="1"), dump_signal(2, 62))
    assert run.verdict.ranks == []
    assert run.processes[0].logs[0].meaning == "It timed out in collective 900 of group 1 (allreduce)."


@pytest.mark.parametrize("has_fact", [True, False], ids=["today's release", "an earlier one"])
def test_stored_log_is_worded_anew_unless_only_its_sentences_were_stored(read, tmp_path, has_fact):
    run = read(traceback(1, OUT_OF_MEMORY))
    (log,) = run.processes[0].logs
    todays = log.meaning, log.advice
    log.meaning, log.advice, log.fact = "It was full.", "Empty it.", log.fact if has_fact else None
    save_run(run, tmp_path / "stored")
    loaded = load_run(tmp_path / "stored")
    (log,) = loaded.processes[0].logs
    assert (log.meaning, log.advice) == (todays if has_fact else ("It was full.", "Empty it."))
    assert ("it ran out of device memory" if has_fact else "it was full") in loaded.verdict.summary


def test_odd_rank_of_a_subgroup_is_named_by_its_rank_in_the_job(read):
    sizes = {1: 8, 3: 8, 5: 9}
    assert read(
        *(timeout(rank, size=size, group="4", inside=rank // 2) for rank, size in sizes.items())
    ).verdict.ranks == [5]


def test_rank_that_only_gave_its_status_is_not_taken_to_make_another_call(read):
    status = dump_signal(2, 808).replace("completed NCCL work: 808", "completed NCCL work: 807")
    assert read(timeout(0), timeout(1), status).verdict.ranks == []


def test_rank_that_is_still_in_an_earlier_collective_holds_the_rest_up(read):
    assert read(timeout(0), timeout(1, sequence=807), timeout(2)).verdict.ranks == [1]


@pytest.mark.parametrize(
    ("ending", "blamed"),
    [
        pytest.param("", [], id="cut short"),
        pytest.param(torchrun_ends("06:24:45.300000"), [], id="killed at once"),
        pytest.param(torchrun_ends("06:25:47.101000"), [1], id="a minute to speak"),
    ],
)
def test_silence_counts_only_where_the_rank_had_time_to_speak(read, ending, blamed):
    run = read(timeout(0), timeout(2), timeout(3), ending)
    assert run.verdict.ranks == blamed
    assert blamed or "Find out where rank 1 stood" in run.verdict.next_step


def test_lines_that_ray_left_out_as_repeats_are_no_silence(read):
    repeated = timeout(3).replace("\n", " [repeated 2x across cluster]\n")
    assert read(timeout(0), timeout(2), repeated, torchrun_ends()).verdict.ranks == []


VICTIMS = [
    "RuntimeError: [{rank}] is setting up NCCL communicator and retreiving ncclUniqueId from [0] via c10d key-value "
    "store by key '0', but store->get('0') got error: Socket Timeout",
    "torch.distributed.DistBackendError: [{rank}] is setting up NCCL communicator and retrieving ncclUniqueId from [0] "
    "via c10d key-value store by key '0', but store->get('0') got error: wait timeout after 600000ms",
    "torch.distributed.DistNetworkError: failed to recv, got 0 bytes",
    "RuntimeError: Timed out initializing process group in store based barrier on rank: {rank}, for key: 1",
    "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, internal error\nLast error:\n"
    "Socket recv failed while polling for opId=0x7f4774cc9620",
    "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, internal error\nLast error:\n"
    "socketProgress: Connection closed by remote peer node2<42830>",
]


@pytest.mark.parametrize("message", VICTIMS)
def test_victims_messages_do_not_draw_the_blame_from_a_ranks_own_error(read, message):
    victims = [traceback(rank, *message.format(rank=rank).split("\n")) for rank in (1, 2)]
    run = read(*victims, traceback(0, "FileNotFoundError: no shard 7"))
    assert (run.verdict.kind, run.verdict.ranks) == ("exception", [0]) and "no shard 7" in run.verdict.summary
    assert not {1, 2} & set(read(*victims).verdict.ranks)


@pytest.mark.parametrize("prefixed", [True, False])
def test_ranks_that_never_get_the_communicators_id_waited_for_rank_0(read, prefixed):
    run = read(*(traceback(rank if prefixed else None, VICTIMS[0].format(rank=rank)) for rank in (1, 2, 3)))
    assert run.verdict.ranks == [0] and "ranks 1-3 waited for rank 0" in run.verdict.summary


def test_out_of_device_memory_is_the_cause_of_the_others_time_outs(read):
    run = read(traceback(2, OUT_OF_MEMORY), timeout(0), timeout(1), timeout(3))
    assert (run.verdict.kind, run.verdict.ranks) == ("exception", [2])
    assert "ran out of device memory" in run.verdict.summary and "ranks 0-1,3 waited for rank 2" in run.verdict.summary
    assert "smaller batch" in run.verdict.next_step


def test_error_without_a_prefix_belongs_to_the_rank_that_torchrun_saw_end_first(read):
    assert read(traceback(None, OUT_OF_MEMORY), timeout(0, "2.0"), torchrun_ends(rank=2, code=1)).verdict.ranks == [2]


def test_gpus_number_is_never_taken_for_a_rank(read):
    run = read(traceback(None, OUT_OF_MEMORY), timeout(0, "2.0"))
    assert run.verdict.ranks == [] and "out of device memory" in run.verdict.summary


def test_source_line_that_quotes_an_error_is_not_that_error(read):
    run = read(traceback(1, '    if "CUDA out of memory" in str(error):', "KeyError: 'lr'"))
    assert "KeyError" in run.verdict.summary and "memory" not in run.verdict.summary


def test_rank_that_was_killed_is_the_cause_of_lost_peers(read):
    run = read(nccl_error(0, LINK_DOWN), torchrun_ends(rank=3, code=-9))
    assert run.verdict.ranks == [3] and "SIGKILL" in run.verdict.summary


def test_device_side_assert_leads_with_the_kernels_message_however_often_it_was_printed(read):
    asserts = (ASSERT.format(thread=thread % 128) for thread in range(25_000))
    run = read(*asserts, traceback(1, "RuntimeError: CUDA error: device-side assert triggered"), timeout(0))
    assert run.verdict.ranks == [1] and "CUDA_LAUNCH_BLOCKING=1" in run.verdict.next_step
    opening = run.verdict.summary.splitlines()[0]
    assert "indexSelectLargeIndex (Indexing.cu:1308): `srcIndex < srcSelectDimSize`" in opening


def test_fault_that_the_watchdog_noticed_is_its_ranks_own(read):
    noticed = timeout(1).splitlines()[-1].partition("exception: ")[0]
    run = read(f"{noticed}exception: CUDA error: an illegal memory access was encountered\n", timeout(0), timeout(2))
    assert run.verdict.ranks == [1] and "illegal memory access" in run.verdict.summary


@pytest.mark.parametrize("error", [nccl_error(1, LINK_DOWN), f"gpu-a1:501:777 [1] net_ib.cc:1 NCCL WARN {LINK_DOWN}\n"])
def test_network_fault_is_named_with_the_hosts_at_its_ends_and_blames_no_rank(read, error):
    start = [joined(rank, 4, f"gpu-a{1 + rank // 2}") for rank in range(4)]
    run = read(*start, error, timeout(0), timeout(2), timeout(3), torchrun_ends())
    assert run.verdict.ranks == [] and run.verdict.summary.startswith("a network fault between gpu-a1 and gpu-a2")
    assert "gpu-a" not in render(run, "markdown", all_frames=False, redact=True)


@pytest.mark.parametrize("release", ["2.1", "2.13"])
def test_last_error_on_a_line_of_its_own_belongs_to_the_rank_whose_watchdog_printed_it(read, release):
    opening = timeout(2, release).splitlines()[-1].partition("exception: ")[0]
    error = f"{opening}exception: NCCL error: unhandled cuda error\nLast error:\nCuda failure 2 'out of memory'\n"
    assert read(timeout(0, release), error, timeout(1, release)).verdict.ranks == [2]


def test_log_that_was_copied_from_a_web_page_reads_the_same(read):
    log = traceback(2, OUT_OF_MEMORY) + nccl_error(0, "Connection closed by remote peer") + timeout(1)
    clean, copied = read(log).verdict, read(log.replace(" ", "\xa0")).verdict
    assert (copied.ranks, copied.summary) == ([2], clean.summary)


def test_hardware_fault_is_named_with_its_host(read):
    error = traceback(3, "RuntimeError: CUDA error: uncorrectable ECC error encountered")
    run = read(joined(3, 4, "gpu-a2"), error, timeout(0), timeout(1))
    assert run.verdict.ranks == [3] and "hardware fault of its GPU, on gpu-a2" in run.verdict.summary


@pytest.mark.parametrize(
    ("last", "words"),
    [("Cuda failure 2 'out of memory'", "out of device memory"), ("Duplicate GPU detected : rank 1", "Duplicate GPU")],
)
def test_last_error_says_what_a_general_nccl_error_was(read, last, words):
    error = traceback(1, "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:77", "Last error:", last)
    run = read(error, nccl_error(0, "socketProgress: Connection closed by remote peer node2<42830>"))
    assert run.verdict.ranks == [1] and words in run.verdict.summary


@pytest.mark.parametrize(
    "report",
    [
        "EI0006: [PID: 129236{rank}] 2025-04-08-18:07:20.444.436 Getting socket times out. Reason: Remote Rank",
        "EI9999: 2024-10-21-10:42:00.204.495  The error from device(chipId:2, dieId:0), serial number is 9, "
        "hccl fftsplus task timeout occurred during task execution, stream_id:5",
    ],
)
def test_ascend_waiters_are_victims_though_their_exceptions_do_not_say_so(read, report):
    error = "RuntimeError: InnerRunOpApi:OpParamMaker.cpp:281 OPS function error: HcclAllreduce, error code is 6"
    victims = [traceback(rank, error, report.format(rank=rank)) for rank in (0, 1)]
    assert read(*victims).verdict.ranks == []
    assert read(*victims, traceback(2, "ValueError: empty batch")).verdict.ranks == [2]


def test_hccl_watchdog_lines_are_compared_like_nccls(read):
    lines = (timeout(rank, "2.2", operation="ALLGATHER" if rank == 1 else "ALLREDUCE") for rank in range(3))
    assert read(*(text.replace("NCCL", "HCCL") for text in lines)).verdict.ranks == [1]


def entry(name, sequence, state="completed", group="0", p2p=0, sizes=((4,),)):
    return {
        "profiling_name": f"nccl:{name}",
        "collective_seq_id": sequence,
        "p2p_seq_id": p2p,
        "state": state,
        "process_group": (group, ""),
        "is_p2p": bool(p2p),
        "input_sizes": [list(size) for size in sizes],
    }


@pytest.fixture
def read_dumps(tmp_path):
    def report_on(*ranks):
        groups = {"0": {"ranks": str(list(range(len(ranks))))}, "1": {"ranks": "[1, 2]"}}
        for rank, entries in enumerate(ranks):
            (tmp_path / f"nccl_trace_rank_{rank}").write_bytes(pickle.dumps({"pg_config": groups, "entries": entries}))
        return load_run(logs=[tmp_path])

    return report_on


def test_parts_of_a_coalesced_operation_are_not_in_flight_for_staying_scheduled(read_dumps):
    earlier = [entry("_broadcast_oop", 1, "scheduled"), entry("_broadcast_oop", 1, "scheduled"), entry("coalesced", 1)]
    earlier += [entry("send 0->1", 1, "scheduled", p2p=1), entry("coalesced", 1, p2p=1)]
    waiting = [*earlier, entry("all_reduce", 2, "scheduled")]
    run = read_dumps(waiting, earlier, waiting)
    assert run.verdict.ranks == [1] and run.processes[1].logs[0].stance is None


def test_unfinished_receive_leads_to_its_peer_by_its_rank_in_the_job(read_dumps):
    done = entry("all_reduce", 1)
    run = read_dumps([done], [done, entry("recv 0<-1", 0, "scheduled", "1", p2p=3)], [done])
    assert run.verdict.ranks == [2] and "rank 1 waited for rank 2" in run.verdict.summary


@pytest.mark.parametrize("as_number", [int, str], ids=["pickle", "json"])
@pytest.mark.parametrize(
    ("earlier", "handed", "expected"),
    [
        pytest.param("completed", 1, (2, False), id="connects"),
        pytest.param("scheduled", 1, (1, False), id="connects behind another"),
        pytest.param("completed", 2, (2, True), id="has just finished"),
        pytest.param("completed", -1, (2, True), id="has no watchdog"),
    ],
)
def test_collective_that_was_never_launched_has_not_finished(as_number, earlier, handed, expected):
    status = {"last_enqueued_collective": as_number(handed)}
    dump = {"entries": [entry("all_reduce", 1, earlier), entry("broadcast", 2)], "pg_status": {"0": status}}
    ((collective, _),) = positions_in(load_dump(pickle.dumps(dump)))
    assert (collective.sequence, collective.finished) == expected


def test_same_number_of_elements_in_another_shape_is_no_mismatch(read_dumps):
    dumps = [[entry("_all_gather_base", 1, "scheduled", sizes=[shape])] for shape in ((6,), (6,), (2, 3), (6,))]
    assert read_dumps(*dumps).verdict.ranks == []
    dumps[3][0]["input_sizes"] = [[5]]
    assert read_dumps(*dumps).verdict.ranks == [3]


def test_dumps_of_torch_2_2_have_other_names_for_their_fields(read_dumps):
    def old(sequence, state):
        return {"profiling_name": "nccl:all_reduce", "seq_id": sequence, "pg_id": 0, "state": state}

    assert read_dumps([old(2, "scheduled")], [old(1, "completed")], [old(2, "started")]).verdict.ranks == [1]
