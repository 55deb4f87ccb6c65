"""`launcher.py N SCRIPT`: starts N ranks, waits for them, and exits 0 whatever became of them."""

import os
import subprocess
import sys

size, *script = sys.argv[1:]
ranks = [
    subprocess.Popen([sys.executable, *script], env=dict(os.environ, RANK=str(rank), WORLD_SIZE=size))
    for rank in range(int(size))
]
for process in ranks:
    process.wait()
