"""The first throw behind errors that torch passes on in other words."""

import pytest
from harness import has_stack, torchrun
from torch_jobs import DDP_WITH_HOOK, HEAD, job

ONE_RANK = HEAD + "dist.init_process_group('gloo', store=dist.HashStore(), rank=0, world_size=1)\n"


def throw_of(process):
    return process["failure"]["exceptions"][0]["throw"]


@pytest.mark.heavy
def test_throw_is_found_behind_a_communication_hook(work):
    source = DDP_WITH_HOOK.format(tensor="bucket.buffer().to(torch.int16)", op="SUM", result="future.value()[0]")
    result = work.dbgrun("python", job(work, source, ONE_RANK))
    assert result.summary.splitlines()[0].endswith('c10::Error "Invalid scalar type", seen in Python as RuntimeError')
    assert has_stack(throw_of(result.rank(0))["thrown"], "Allreduce", "ProcessGroupGloo::runLoop")


@pytest.mark.slow
def test_python_exception_in_a_hooks_callback_leads_the_verdict(work):
    source = DDP_WITH_HOOK.format(tensor="bucket.buffer()", op="SUM", result="{}['scale']")
    opening, raised, *_ = work.dbgrun("python", job(work, source, ONE_RANK)).summary.splitlines()
    assert opening.endswith("KeyError: 'scale'") and raised.startswith("raised in finish (job.py:")


@pytest.mark.slow
@pytest.mark.parametrize("padding", [0, 9000], ids=["short", "long traceback"])
def test_throw_is_found_behind_a_torchscript_future(work, padding):
    source = f"""
        @torch.jit.script
        def project(a, b):
            return torch.mm(a, b)  # {"x" * padding}
        @torch.jit.script
        def in_parallel(a, b):
            return torch.jit.wait(torch.jit.fork(project, a, b))
        def step():
            in_parallel(torch.ones(2, 3), torch.ones(4, 5))
        step()
    """
    throw = throw_of(work.dbgrun("python", job(work, source, HEAD)).report["processes"][0])
    assert throw["message"].startswith("mat1 and mat2 shapes") and has_stack(throw["thrown"], "structured_mm::meta")
    assert has_stack(throw["rethrown"], "Future::value", "step")


@pytest.mark.slow
def test_error_that_gloo_makes_without_a_throw_is_placed_where_its_thread_meets_it(work):
    source = "def step():\n    dist.all_reduce(torch.ones(4))\nos._exit(0) if rank else step()\n"
    throw = throw_of(work.dbgrun(*torchrun(2, job(work, source))).rank(0))
    assert has_stack(throw["thrown"], "gloo::", "ProcessGroupGloo::runLoop") and has_stack(throw["rethrown"], "step")
