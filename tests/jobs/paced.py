"""`paced.py SCENE [mpi]`: ranks that meet at every step, until they are ended.

Work is sleep, so that each rank's share of it is the same on a loaded machine.
"""

import fcntl
import multiprocessing
import os
import random
import socket
import sys
import threading
import time

scene, uses_mpi = sys.argv[1], sys.argv[2:] == ["mpi"]
if uses_mpi:
    from mpi4py import MPI

    rank, size = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
else:
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
is_odd = str(rank) in os.environ.get("ODD", "1").split(",")


def connect():
    if rank == 0:
        listener = socket.socket(socket.AF_UNIX)
        listener.bind("draft.sock")
        listener.listen()
        os.rename("draft.sock", "meet.sock")
        return [listener.accept()[0] for _ in range(size - 1)]
    while not os.path.exists("meet.sock"):
        time.sleep(0.01)
    link = socket.socket(socket.AF_UNIX)
    link.connect("meet.sock")
    return [link]


def meet():
    if uses_mpi:
        MPI.COMM_WORLD.Barrier()
    elif rank == 0:
        assert all(link.recv(1) for link in links)
        for link in links:
            link.send(b".")
    else:
        links[0].send(b".")
        assert links[0].recv(1)


def pause(seconds):
    time.sleep(seconds)


def decode_video(is_slow):
    time.sleep(0.1 if is_slow else 0.002)


def augment():
    pause(0.05 if scene == "helper" and is_odd else 0)


def forward():
    # Ranks that a short look never finds outside their wait cannot be told from hung ones.
    pause(0.03 if scene in ("balanced", "helper", "slow") else 0.004)


def compute():
    until = time.thread_time() + 0.02
    while time.thread_time() < until:
        sum(range(2000))


def flush_metrics():
    while True:
        with lock:
            time.sleep(0.1 if is_odd else 0.001)
        time.sleep(0.002 if is_odd else 0.1)


def load_batches(queue):
    while True:
        decode_video(is_odd)
        queue.put(0)


def read_shard(step):
    if scene == "lock":
        with lock:
            pass
    elif scene == "workers":
        batches.get()
    elif scene == "files" and is_odd:
        open(os.path.abspath("shards/" + "ab"[step % 2])).close()
    elif scene == "file_lock" and is_odd:
        with open("shard.lock", "w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)


def train():
    turns = random.Random(0)
    for step in range(10**9):
        if scene == "changing":
            if step % size == 0:
                order = turns.sample(range(size), size)
            decode_video(order[step % size] == rank)
        elif scene == "compute":
            compute()
        elif scene == "stops" and is_odd and os.path.exists("stop"):
            threading.Event().wait()
        else:
            decode_video(scene == "slow" and is_odd)
        read_shard(step)
        augment()
        forward()
        meet()
        if step == 1:
            open(f"ready.{rank}", "w").close()


lock = threading.Lock()
if scene == "lock":
    threading.Thread(target=flush_metrics, daemon=True).start()
if scene == "workers":
    batches = multiprocessing.get_context("fork").Queue(2)
    multiprocessing.get_context("fork").Process(target=load_batches, args=(batches,), daemon=True).start()
links = [] if uses_mpi else connect()
with open(f"pid.{rank}", "w") as file:
    file.write(str(os.getpid()))
train()
