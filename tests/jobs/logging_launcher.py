"""Like msrun: sets each rank in its own environment, sends the output to worker_N.log, and waits for nobody."""

import os
import subprocess
import sys

os.environ.update(MS_WORKER_NUM="2", MS_ROLE="MS_WORKER")
for rank in range(2):
    os.environ["MS_NODE_ID"] = str(rank)
    with open(f"worker_{rank}.log", "a") as log:
        subprocess.Popen([sys.executable, *sys.argv[1:]], stdout=log, stderr=subprocess.STDOUT)
