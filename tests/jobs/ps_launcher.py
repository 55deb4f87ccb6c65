"""Starts a scheduler, a server and two workers, waits for the workers in threads, and exits 0 whatever they did."""

import os
import subprocess
import sys
import threading

WORKERS = 2
port, *command = sys.argv[1:]
cluster = {
    "DMLC_PS_ROOT_URI": "127.0.0.1",
    "DMLC_PS_ROOT_PORT": port,
    "DMLC_NODE_HOST": "127.0.0.1",
    "DMLC_NUM_SERVER": "1",
    "DMLC_NUM_WORKER": str(WORKERS),
}


def start(role, **variables):
    return subprocess.Popen(command, env={**os.environ, **cluster, "DMLC_ROLE": role, **variables})


def wait_for(worker):
    # The others would wait for a dead worker for ever.
    if worker.wait():
        for process in everyone:
            process.terminate()


services = [start("scheduler"), start("server")]
workers = [start("worker", DMLC_WORKER_ID=str(number)) for number in range(WORKERS)]
everyone = services + workers
threads = [threading.Thread(target=wait_for, args=(worker,)) for worker in workers]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
for service in services:
    service.wait()
print("all workers finished")
