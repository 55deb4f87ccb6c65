"""Telling a loop that only waits from one that works or ends."""

import pytest

from debugtool.knowledge.loops import loop_at
from debugtool.observe.capture.hints.polls import polled_by


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        ("while not ready():\n time.sleep(1)", "sleeping"),
        ("while True:\n state = fetch()\n if state == 'go': break\n sleep(1)", "sleeping"),
        ("while not ready():\n tries += 1\n if tries > 9999: raise TimeoutError\n sleep(1)", "bounded"),
        ("while not ready():\n assert time.time() < end\n sleep(1)", "bounded"),
        ("while True:\n try: item = q.get(timeout=1); break\n except Empty: pass", "sleeping"),
        ("while not work.is_completed():\n pass", "polling"),
        ("while not request.Test():\n pass", "polling"),
        ("for _ in range(9):\n time.sleep(1)", "bounded"),
        ("while step < 9:\n step += 1\n sleep(1)", "bounded"),
        ("while time.time() < end:\n sleep(1)", "bounded"),
        ("while True:\n if time.monotonic() > end: break\n sleep(1)", "bounded"),
        ("while True:\n train_step()\n sleep(1)", None),
        ("while True:\n loss = train_step()\n sleep(1)", None),
        ("while not done():\n pass", None),
        ("while trainer.is_alive():\n send_metrics()\n sleep(1)", "sleeping"),
        ("while child.is_alive():\n sleep(1)\n if time.time() > end: child.kill()", None),
    ],
)
def test_kind_of_loop(source, kind):
    assert loop_at(source, 2).kind == kind


def test_source_that_does_not_parse_has_no_loops():
    assert loop_at("while (", 1) is None


@pytest.mark.parametrize(
    ("body", "kind", "unknown_call"),
    [
        ("global n; n += 1; return n > 99", None, "step"),
        ("return comm.allreduce(is_last)", None, "comm.allreduce"),
        ("return time.time() > end", None, None),
        ("state.n = state.n + 1; return state.n > 99", "sleeping", "step"),
        ("return next(steps) == 0", "sleeping", "next"),
        ("peer.write('1'); return peer.readline() == 'last'", "sleeping", "peer.readline"),
        ("found = os.path.exists('x'); return found", "sleeping", None),
        ("return open('x').read() == 'go'", "sleeping", None),
    ],
)
def test_loop_whose_condition_does_the_work_is_not_taken_for_one_that_only_polls(body, kind, unknown_call):
    source = f"def step(): {body}\nwhile not step():\n time.sleep(1)"
    assert (loop_at(source, 3).kind, polled_by(source, 2).unknown_call) == (kind, unknown_call)


@pytest.mark.parametrize(
    ("condition", "has_files"),
    [
        ("os.path.exists('done')", True),
        ("glob.glob('*.pt')", True),
        ("open('state').read() == 'go'", True),
        ("event.is_set()", False),
        ("child.poll()", False),
    ],
)
def test_loop_that_polls_files_is_told_from_one_that_polls_flags(condition, has_files):
    assert polled_by(f"while not {condition}:\n time.sleep(1)", 1)[:2] == (None, has_files)


@pytest.mark.parametrize(
    ("before", "condition", "unknown"),
    [
        ("run = api.run()", "run.state != 'finished'", "run.state"),
        ("jobs = rq.Queue()", "len(jobs)", "jobs"),
        ("cache = Cache()", "'key' not in cache", "cache"),
        ("flags = numpy.memmap('flags')", "not flags[0]", "flags"),
        ("class Job:\n @property\n def done(self): return server.ask()", "not job.done", "server.ask"),
        ("class Job:\n def stop(self): self.done = True", "not job.done", None),
        ("results = {}", "'key' not in results and len(results) < 3", None),
        ("items = collections.deque()", "not len(items)", None),
        ("flag = mp.Value('i')", "flag.value != State.READY", None),
        ("", "not os.path.exists(args.path)", None),
    ],
)
def test_attribute_or_container_that_may_run_a_librarys_code_is_no_plain_flag(before, condition, unknown):
    assert polled_by(f"while {condition}: time.sleep(args.interval)\n{before}", 1).unknown_call == unknown


@pytest.mark.parametrize(
    ("statement", "has_files"),
    [
        ("with open('state') as file: done = json.load(file)", True),
        ("done = os.path.islink('latest')", True),
        ("with open('log', 'a') as file: file.write('waiting')", False),
    ],
)
def test_loop_that_reads_a_file_polls_it_and_one_that_writes_a_log_does_not(statement, has_files):
    assert polled_by(f"while not done:\n {statement}\n time.sleep(1)", 1)[:2] == (None, has_files)


def test_loop_that_waits_for_a_time_of_day_comes_to_an_end():
    assert loop_at("while int(time.time()) % 60 != 0:\n time.sleep(0.1)", 2).kind == "bounded"
