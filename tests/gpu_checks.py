"""The jobs of tests/jobs/gpu with their known causes, for scripts/gpu-check."""

from typing import NamedTuple

KILL = "--hang-after 6 --on-hang kill"
# `{seconds}` is long enough for a job to start, and to stand still for a while.
TIME_OUT = "--hang-after 2 --timeout {seconds}"


class Check(NamedTuple):
    name: str
    options: str
    # 0 for a job without a launcher.
    size: int
    job: str
    # Negative for a signal; None where it differs between releases of torch.
    status: object
    kind: str
    ranks: list
    # What the verdict's summary has to say.
    words: list

    def faults_in(self, kind, ranks, summary):
        faults = [f"the kind is {kind}, not {self.kind}"] * (kind != self.kind)
        faults += [f"the ranks are {ranks}, not {self.ranks}"] * (ranks != self.ranks)
        return faults + [f"the summary lacks {words!r}" for words in self.words if words not in summary]


def _alone(name, options, status, kind, *words):
    return Check(name, options, 0, f"training.py {name.replace('-', '_')}", status, kind, [], list(words))


def _ranks(name, options, status, kind, *words, size=2, blamed=(1,)):
    job = f"nccl_ranks.py {name.replace('-', '_')}"
    return Check(f"nccl-{name}", options, size, job, status, kind, list(blamed), list(words))


_ASSERT = ["device-side assert failed in", ".cu:", "need not be the line at fault"]
_OWN_KERNEL = "a kernel on its own device"

WITH_STAND_INS = [
    Check("healthy", KILL, 0, "healthy.py", 0, "ok", [], []),
    Check("device-assert", "", 0, "device_assert.py", 1, "exception", [], _ASSERT),
    Check("gpu-core", "--gpu-core", 0, "illegal_access.py", -6, "crash", [], ["the GPU core shows Warp", "in kernel"]),
    Check("endless-kernel", TIME_OUT, 0, "endless_kernel.py", 124, "hang", [], [_OWN_KERNEL, "wait_for_result"]),
    Check(
        "nccl-mismatch",
        "",
        2,
        "mismatch.py {seconds}",
        1,
        "hang",
        [1],
        ["next_batch", "in all_reduce", "queued at reduce_gradients"],
    ),
]
CHECKS = [
    *WITH_STAND_INS,
    Check("illegal-access", "", 0, "illegal_access.py", 1, "exception", [], ["an illegal memory access", "noticed at"]),
    _alone("compiled", KILL, 0, "ok"),
    _alone("bad-label", "", None, "exception", *_ASSERT, "t < n_classes"),
    _alone("out-of-memory", "", 1, "exception", "CUDA out of memory", "called from out_of_memory"),
    _alone("full-queue", TIME_OUT, 124, "hang", _OWN_KERNEL, "Launch"),
    _alone("changed-in-place", "", 1, "exception", "inplace operation", "SavedVariable::unpack", "changed_in_place"),
    _alone("lock-taken-twice", KILL, 124, "hang", "deadlock", "lock_taken_twice"),
    _ranks("evaluates", KILL, 0, "ok", blamed=()),
    _ranks("late-in-ddp", KILL, 124, "hang", "next_batch", "rank 0 waits for it in all_reduce"),
    _ranks("late-in-fsdp", KILL, 124, "hang", "next_batch", "rank 0 waits for it in", "gather"),
    _ranks("crashes", "", 1, "crash", "SIGSEGV", "rank 0 was waiting in all_reduce"),
    _ranks("bad-label", "", 1, "exception", *_ASSERT),
    _ranks("leaves", KILL, 124, "hang", "rank 1 has already left"),
    _ranks("never-connects", KILL, 124, "hang", "next_batch", "rank 0 waits for it in all_reduce"),
    _ranks("misses-barrier", KILL, 124, "hang", "next_batch", "rank 0 waits for it in barrier"),
    _ranks("other-operation", KILL, 124, "hang", "rank 1 waits in broadcast", "ranks 0,2 wait in all_reduce", size=3),
    _ranks("other-size", TIME_OUT, 124, "hang", "rank 1 waits in barrier", "ranks 0,2 wait in all_reduce", size=3),
    _ranks("both-receive", KILL, 124, "hang", "deadlock", "rank 0 waits for rank 1 in recv", blamed=()),
    _ranks("endless-kernel", TIME_OUT, 124, "hang", _OWN_KERNEL, "queued at reduce_gradients"),
    _ranks("skips-batch", KILL, 124, "hang", "had run out of device memory", "queued at reduce_gradients"),
    _ranks("late-behind-the-gil", KILL, 124, "hang", "next_batch", "in all_reduce (collective 2 of group 0)"),
]
