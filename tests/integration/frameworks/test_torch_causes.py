"""Failures of real torch jobs whose errors or stacks do not name their causes."""

import sys

import pytest
from harness import CACHE, free_port, torchrun
from torch_jobs import KILL_HANGS, newest_torch


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture(params=["installed", slow("newest")])
def python(request, work):
    if request.param == "installed":
        return sys.executable
    work.environment["PATH"] = f"{newest_torch()}:{work.environment['PATH']}"
    return newest_torch() / "python"


def told(result):
    text = f"{result.summary}\nnext: {result.verdict.get('next_step')}"
    print(text)
    return text


@pytest.mark.parametrize(
    ("scene", "cause", "step"),
    [
        ("skips_a_head", "extra.weight and extra.bias got no gradient in the step before: Tagger.forward", "=True"),
        slow("changes_a_static_graph", "extra.weight and extra.bias got no gradient", "replace static_graph=True"),
        slow("freezes_late", "extra.bias got no gradient in the step before: the program froze", "before the model is"),
        slow("checkpoints_twice", "shared.weight got its gradient twice", "use_reentrant=False"),
        ("recomputes_otherwise", "the checkpointed Caching.forward (late_errors.py:", "only on its arguments"),
        slow("updates_a_buffer", "Tagger.norm.running_var", "clone the buffer"),
        slow("steps_too_early", "is the parameter Tagger.extra.weight", "move the optimizer's step"),
        slow("asks_the_wrapper", "the Tagger inside that wrapper has `trunk`", ".module.trunk"),
        slow("loads_a_wrappers_state", "every missing key with the prefix `module.`", "strip `module.`"),
        slow("loads_into_the_wrapper", "without the model's prefix `module.`", "into `model.module`"),
        slow("loads_the_whole_checkpoint", "inside its entry 'weights'", "checkpoint['weights']"),
        slow("bypasses_fsdp", "embedding.weight and embedding.bias are still sharded", "and not its `forward`"),
    ],
)
def test_late_error_is_traced_to_its_parameters_or_function(work, python, scene, cause, step):
    text = told(work.dbgrun(python, work.copy("late_errors.py"), scene))
    assert cause in text and step in text.partition("\nnext: ")[2]


@pytest.mark.slow
@pytest.mark.parametrize("scene", ["misspells_an_attribute", "loads_another_model", "mixes_tensors_by_itself"])
def test_error_that_no_wrapper_has_caused_is_left_as_it_is(work, python, scene):
    result = work.dbgrun(python, work.copy("late_errors.py"), scene)
    assert result.verdict["kind"] == "exception" and not result.verdict.get("next_step")


@pytest.mark.slow
def test_parameter_that_differs_between_ranks_is_named(work, python):
    result = work.dbgrun(*torchrun(2, work.copy("late_errors.py"), "builds_different_models"))
    assert "that parameter is 1.weight" in told(result)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_that_joins_its_parents_group_is_a_rank_and_no_worker(work, method):
    source = f"""
        import multiprocessing, threading, torch.distributed as dist
        def train(number):
            dist.init_process_group("gloo", "tcp://127.0.0.1:{free_port()}", rank=number, world_size=2)
            threading.Event().wait() if number else dist.barrier()
        if __name__ == "__main__":
            multiprocessing.get_context("{method}").Process(target=train, args=[1]).start()
            train(0)
    """
    result = work.dbgrun(*KILL_HANGS, "python", work.write(source))
    assert result.verdict["ranks"] == [1] and "rank 0 waits for it in barrier" in told(result)


LEAVES_ITS_GROUP = """
    import signal, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    def close_and_go_on():
        dist.destroy_process_group()
        signal.pause()
    try:
        for step in range(3):
            if (dist.get_rank(), step) == (1, 2):
                {}
            dist.all_reduce(torch.ones(1))
    except ValueError:
        close_and_go_on()
    close_and_go_on()
"""


@pytest.mark.parametrize(
    ("statement", "cause"),
    [("break", "rank 1 had already called destroy_process_group"), slow("int('x')", "rank 1 had raised ValueError")],
)
def test_rank_that_destroys_its_group_and_lives_on_is_why_the_others_lose_their_peer(work, statement, cause):
    result = work.dbgrun(*torchrun(2, work.write(LEAVES_ITS_GROUP.format(statement))))
    assert result.verdict["ranks"] == [1] and cause in told(result)


@pytest.mark.slow
@pytest.mark.parametrize("path", ["gone/model.pt", "/proc/model.pt", "/dev/full"])
def test_checkpoint_that_cannot_be_written_is_no_certain_mistake_in_the_code(work, python, path):
    result = work.dbgrun(python, "-c", f"import torch; torch.save(torch.ones(100_000), {path!r})")
    assert (result.verdict["kind"], result.verdict["confidence"]) == ("exception", "likely")


@pytest.mark.slow
def test_buffer_that_ddp_overwrites_between_two_forward_passes_is_named(work, python):
    text = told(work.dbgrun(*torchrun(2, work.copy("late_errors.py"), "runs_forward_twice")))
    assert "Tagger.norm.running_" in text and "_buffers=False" in text


@pytest.mark.slow
def test_activation_that_was_changed_in_place_is_not_taken_for_a_parameter_of_its_shape(work, python):
    result = work.dbgrun(python, work.copy("late_errors.py"), "changes_an_activation")
    assert "inplace operation" in result.summary and "Tagger" not in told(result)


@pytest.mark.parametrize(("function", "ranks"), [("push_gradient", 1), slow("push_gradient", 2), slow("asks_again", 2)])
def test_exhausted_rpc_pool_is_no_deadlock_between_its_threads(work, python, function, ranks):
    job = work.copy("remote_calls.py"), function, "3", "2", "0"
    text = told(work.dbgrun(*KILL_HANGS, *(torchrun(ranks, *job) if ranks > 1 else (python, *job))))
    assert "is exhausted: all its 2 threads" in text and "num_worker_threads" in text
    assert function in text and "each other" not in text


@pytest.mark.slow
def test_rpc_that_times_out_leads_to_the_exhausted_pool(work, python):
    result = work.dbgrun(*torchrun(2, work.copy("remote_calls.py"), "push_gradient", "3", "2", "3"))
    assert result.verdict["ranks"] == [0] and "the RPC pool of rank 0 is exhausted" in told(result)


@pytest.mark.slow
def test_rpc_that_is_stuck_beside_free_threads_is_followed_and_blames_no_pool(work, python):
    result = work.dbgrun(*KILL_HANGS, *torchrun(2, work.copy("remote_calls.py"), "take_batch", "1", "4", "0"))
    assert result.verdict["ranks"] == [0] and "take_batch" in result.summary and "exhausted" not in told(result)


COMPILED = """
    import torch

    @torch.compile
    def look_up(table, tokens):
        torch._dynamo.graph_break()
        return table[tokens].tanh()

    def step(tokens):
        return look_up(torch.ones(100, 256), tokens)

    step(torch.zeros(512, dtype=torch.long))
    {failure}
"""


@pytest.mark.slow
@pytest.mark.parametrize("threads", ["1", "2"])
def test_failure_in_a_compiled_kernel_names_the_users_function(work, python, threads):
    job = work.write(COMPILED.format(failure="step(torch.arange(512) // 5)"))
    variables = {"OMP_NUM_THREADS": threads, "TORCHINDUCTOR_CACHE_DIR": str(CACHE / "kernels")}
    text = told(work.dbgrun(python, job, env=variables))
    assert "torch.compile generated from look_up (job.py:" in text and "called from step (job.py:9)" in text
    assert "check the indices" in text


@pytest.mark.slow
def test_failure_after_a_compiled_function_is_not_the_kernels(work):
    job = work.write(COMPILED.format(failure="torch.ones(3)[torch.tensor([5])]"))
    assert "torch.compile" not in told(work.dbgrun("python", job))
