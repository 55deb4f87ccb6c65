import os
import re
from pathlib import Path

import pytest
from harness import read_until

import debugtool

MANUAL = (Path(__file__).parent.parent / "docs" / "api.md").read_text()


def test_example_of_the_manual_captures_stores_and_renders_a_process(work):
    job = work.start("python", work.write("def nap():\n    print('ready')\n    input()\nnap()"))
    read_until(job.stdout, "ready")
    example = re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1].replace("4242", str(job.pid))
    result = work.run("python", work.write(example, "example.py"))
    assert result.status == 0, result.stderr
    assert "nap" in result.stdout
    assert job.poll() is None


def test_manual_lists_exactly_the_public_names():
    assert sorted(re.findall(r"^### `(\w+)", MANUAL, re.MULTILINE)) == sorted(debugtool.__all__)
    assert all(getattr(debugtool, name).__name__ == name for name in debugtool.__all__)
    assert not hasattr(debugtool, "with_logs")


def test_mistakes_raise_the_public_error():
    with pytest.raises(debugtool.DbgrunError, match="no such process"):
        debugtool.capture_pids([2**22 + 1])
    with pytest.raises(debugtool.DbgrunError, match="cannot trace itself"):
        debugtool.capture_pids([os.getpid()])
    with pytest.raises(debugtool.DbgrunError, match="'pdf' is not one of text, markdown"):
        debugtool.render_run(debugtool.Run(trigger="attach", started=0), "pdf")
