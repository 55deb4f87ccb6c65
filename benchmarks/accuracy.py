"""How often the verdict names the rank that a fault was injected into, and no other.

The verdict is made without knowledge of the injection, so the injection is an independent answer to compare it with.
Exits 1 below 95% right, or if any wrong rank was named with confidence `certain`.
"""

import argparse
import json
import os
import random
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

DBGRUN = [sys.executable, "-m", "debugtool"]
JOB = str(Path(__file__).with_name("accuracy_job.py"))
LAUNCHERS = ("torchrun", "mpirun")
FAULTS = {
    "raise": "raise:RuntimeError:UCEError occurred",
    "throw": "throw:std::out_of_range:map::at",
    "segv": "segv",
    "abort": "abort",
    "kill": "kill",
    "exit": "exit:3",
    "hang": "hang",
    # Long enough to fail the job: gloo's peers time out, and MPI's wait until dbgrun calls it a hang.
    "delay": "delay:600",
}
TARGET = 0.95


class Case(NamedTuple):
    launcher: str
    fault: str
    size: int
    rank: int
    call: int
    function: str


def cases(launchers: list[str], faults: list[str], rounds: int, seed: int) -> list[Case]:
    chance = random.Random(seed)
    chosen = []
    for round_ in range(rounds):
        for launcher in launchers:
            for position, fault in enumerate(faults):
                size = 2 + (round_ + position) % 3
                function = chance.choice(["train_step", "compute"])
                chosen.append(Case(launcher, fault, size, chance.randrange(size), chance.randint(1, 7), function))
    return chosen


def command(case: Case, out: Path) -> list[str]:
    spec = f"rank={case.rank},call={case.call},in={case.function},fault={FAULTS[case.fault]}"
    times_out = case.fault == "delay" and case.launcher == "torchrun"
    words = [*DBGRUN, "--out", str(out), "--timeout", "300", "--inject", spec]
    words += [] if times_out else ["--hang-after", "5", "--on-hang", "kill"]
    if case.launcher == "mpirun":
        words += ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader"]
        return [*words, "--mca", "oob_tcp_if_include", "lo", "-n", str(case.size), sys.executable, JOB, "mpi"]
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    words += [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", str(case.size)]
    return [*words, "--master-addr", "127.0.0.1", "--master-port", str(port), JOB, "gloo", "5" if times_out else "600"]


def score(case: Case, out: Path) -> tuple[str, str]:
    """The outcome and the confidence. A run without a report, or whose fault never fired, counts against dbgrun."""
    words = command(case, out)
    out.mkdir()
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    with open(out / "output.txt", "w") as output:
        subprocess.run(words, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment)
    shown = subprocess.run([*DBGRUN, "report", str(out), "--format", "json"], capture_output=True)
    report = json.loads(shown.stdout) if shown.returncode == 0 else None
    if report is None or not report["injections"][0]["fired"]:
        outcome, confidence = "broken", "none"
    else:
        ranks, confidence = report["verdict"]["ranks"], report["verdict"]["confidence"]
        outcome = "right" if ranks == [case.rank] else "wrong" if ranks else "no rank"
    if outcome == "right":
        shutil.rmtree(out)
    else:
        print(f"  kept in {out}; again with: {shlex.join(words)}", file=sys.stderr)
    return outcome, confidence


def print_table(results: list[tuple[Case, str, str]], launchers: list[str], faults: list[str]) -> None:
    def cell(launcher: str, wanted: list[str]) -> str:
        found = [row[1:] for row in results if row[0].launcher == launcher and row[0].fault in wanted]
        right = [confidence for outcome, confidence in found if outcome == "right"]
        return f"{len(right)} of {len(found)} ({right.count('certain')} certain)"

    print(f"| Fault | {' | '.join(launchers)} |\n|---|{'---|' * len(launchers)}")
    for label, wanted in [*((f"`{fault}`", [fault]) for fault in faults), ("all", faults)]:
        print(f"| {label} | {' | '.join(cell(launcher, wanted) for launcher in launchers)} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="runs of each fault under each launcher")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--launchers", nargs="+", choices=LAUNCHERS, default=list(LAUNCHERS))
    parser.add_argument("--faults", nargs="+", choices=list(FAULTS), default=list(FAULTS))
    chosen = parser.parse_args()
    if chosen.rounds < 1:
        parser.error(f"--rounds is {chosen.rounds}, and must be 1 or more")
    folder = Path(tempfile.mkdtemp(prefix="dbgrun-accuracy-"))
    results = []
    for number, case in enumerate(cases(chosen.launchers, chosen.faults, chosen.rounds, chosen.seed)):
        outcome, confidence = score(case, folder / str(number))
        results.append((case, outcome, confidence))
        print(
            f"{case.launcher} {case.fault} on rank {case.rank} of {case.size}: {outcome}, {confidence}", file=sys.stderr
        )
    if not any(folder.iterdir()):
        folder.rmdir()
    print_table(results, chosen.launchers, chosen.faults)
    counts = Counter(outcome for _, outcome, _ in results)
    certainly_wrong = sum(row[1:] == ("wrong", "certain") for row in results)
    share = counts["right"] / len(results)
    print(f"\nRight in {counts['right']} of {len(results)} runs ({share:.0%}). No rank named: {counts['no rank']}.")
    print(f"Wrong rank: {counts['wrong']}, of them certain: {certainly_wrong}. Broken runs: {counts['broken']}.")
    return 0 if share >= TARGET and not certainly_wrong else 1


if __name__ == "__main__":
    sys.exit(main())
