"""Time and peak memory of `dbgrun report --logs` on large logs, beside `grep -c` on the same files.

Usage: python benchmarks/logs.py [MEGABYTES]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DBGRUN = str(Path(sys.executable).with_name("dbgrun"))
CULPRIT = 5
TEXT = "[stream.cc:1205]{pid} SubmitTask: device_id=0, stream_id=3, task_id=77726, op=HcomAllReduce, 任务已下发"
# The files, how many of every 1,000 lines are errors, and where rank N writes.
CASES = {
    "8 host logs, no error before the end": (8, 0, "rank_{rank}/debug/plog/plog-{pid}_20250314100000000.log"),
    "8 host logs, 1 line in 1,000 an error": (8, 1, "rank_{rank}/debug/plog/plog-{pid}_20250314100000000.log"),
    "8 host logs, every line an error": (8, 1000, "rank_{rank}/debug/plog/plog-{pid}_20250314100000000.log"),
    "1,024 host logs, 1 line in 1,000 an error": (1024, 1, "rank_{rank}/run/plog/plog-{pid}_20250314100000000.log"),
    "8 workers' output, no error before the end": (8, 0, "worker_{rank}.log"),
    "8 workers' output, every line an error": (8, 1000, "worker_{rank}.log"),
}


def line(level: str, pid: int, text: str) -> bytes:
    return f"[{level}] RUNTIME({pid},python3):2025-03-14-10:00:01.000.000 {text.format(pid=pid)}\n".encode()


def write_logs(folder: Path, size: int, ranks: int, errors: int, name: str) -> None:
    """The deciding line is the very last one, so nothing can be skipped."""
    for rank in range(ranks):
        pid = 4000 + rank
        path = folder / name.format(rank=rank, pid=pid)
        path.parent.mkdir(parents=True, exist_ok=True)
        block = line("INFO", pid, TEXT) * (1000 - errors) + line("ERROR", pid, TEXT) * errors
        with path.open("wb") as file:
            for _ in range(-(-size // ranks // len(block))):
                file.write(block)
            file.write(line("ERROR", pid, f"synchronize failed, result = {507053 if rank == CULPRIT else 107022}"))


def measure(*command: str) -> tuple[bytes, float, float, float]:
    """Its output, seconds of wall time and of processor time, and peak megabytes."""
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return output, time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    megabytes = int(sys.argv[1]) if len(sys.argv) > 1 else 1024
    print(f"| {megabytes:,} MB in | Wall time | Processor time | Peak memory | Processor time against `grep` |")
    print("|---|---|---|---|---|")
    for title, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            write_logs(Path(folder), megabytes << 20, *case)
            baseline = measure("grep", "-rcF", "[ERROR]", folder)[2]
            report, wall, processor, peak = measure(DBGRUN, "report", "--logs", folder, "--format", "json")
        if (blamed := json.loads(report)["verdict"]["ranks"]) != [CULPRIT]:
            sys.exit(f"{title}: ranks {blamed} were blamed, and not rank {CULPRIT}")
        print(
            f"| {title} | {wall:.1f} s | {processor:.1f} s | {peak:.0f} MB | {processor / baseline:.1f}x |", flush=True
        )


if __name__ == "__main__":
    main()
