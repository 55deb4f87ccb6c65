"""Whether a rank's error came of a collective that had timed out."""

import time
from types import SimpleNamespace

import pytest
from made_runs import py, raised, rank, run_of, waiting_rank

from debugtool.job.devices import DeviceWatch, _EarlyCapture


@pytest.mark.parametrize(("seen_waiting", "expected"), [(8.0, True), (7.0, True), (5.0, False)])
def test_wait_counts_as_timed_out_though_a_late_sample_saw_it_begin(seen_waiting, expected):
    watch, captured = DeviceWatch(), time.time() - 4
    stuck = SimpleNamespace(activity=SimpleNamespace(moved_at=time.monotonic() - 60))
    watch.start(SimpleNamespace(loop=SimpleNamespace(now=time.monotonic), table=SimpleNamespace(ranks=[stuck])), None)
    message = {"event": "members", "timeout": 8.0, "name": "0", "ranks": [0, 1]}
    watch.on_request(SimpleNamespace(pid=100), SimpleNamespace(message=message))
    watch._early.append(_EarlyCapture(run_of(waiting_rank(0)), {100: 4.0}, captured))
    failure = raised("the loss is NaN", "ValueError")
    failure.time = captured + seen_waiting - 4
    watch.amend(run_of(rank(0, py("step"), failure=failure)))
    assert failure.after_timeout == expected
