"""A job of Python ranks that meet in an AllReduce after each step.

It runs until FOLDER/stop exists or the time is over. Each rank writes its pid
to FOLDER/pid-RANK. With --cpu-ms, rank 0 prints when each step ended.
"""

import argparse
import ctypes
import gc
import os
import signal
import sys
import threading
import time
from pathlib import Path

PR_SET_PDEATHSIG = 1
PR_SET_PTRACER = 0x59616D61
FAULTY_RANK = 2
HANG_STEP = 30
LONGEST_LIFE_S = 600
MODEL_DEPTH = 20


def compute(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(1000))


def forward(depth, cpu_ms):
    if depth > 0:
        forward(depth - 1, cpu_ms)
    elif cpu_ms:
        compute(cpu_ms / 1000)
    else:
        time.sleep(0.04)


def slow_tokenize_batch():
    end = time.monotonic() + 0.06
    while time.monotonic() < end:
        sorted(range(100))


def read_next_shard(stop):
    while not stop.exists():
        time.sleep(0.5)


def tidy_up():
    gc.collect()


def all_reduce(nccl, value):
    return nccl.ToyAllReduce(value)


def train(nccl, rank, arguments):
    fault = arguments.fault if rank == FAULTY_RANK else "none"
    stop = arguments.folder / "stop"
    gc.freeze()
    cache = [[] for _ in range(1_000_000 if fault == "garbage" else 0)]
    all_reduce(nccl, 0)
    end = time.monotonic() + arguments.seconds
    step = 0
    while not all_reduce(nccl, rank == 0 and (stop.exists() or time.monotonic() > end)):
        if arguments.cpu_ms and rank == 0:
            print(time.monotonic_ns())
        if fault == "function":
            slow_tokenize_batch()
        if fault == "hang" and step == HANG_STEP:
            read_next_shard(stop)
        forward(MODEL_DEPTH, arguments.cpu_ms)
        if arguments.fault == "garbage":
            tidy_up()
        step += 1
    cache.clear()


def run_rank(nccl, rank, arguments):
    prctl = ctypes.CDLL(None).prctl
    prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if arguments.tracer:
        prctl(PR_SET_PTRACER, ctypes.c_ulong(arguments.tracer))
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(arguments.ranks))
    threading.Thread(target=threading.Event().wait, name="idler", daemon=True).start()
    nccl.ToyJoin(rank)
    (arguments.folder / f"pid-{rank}").write_text(f"{os.getpid()}\n")
    train(nccl, rank, arguments)
    nccl.ToyLeave()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="libtoy_nccl.so")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=LONGEST_LIFE_S)
    parser.add_argument("--fault", choices=["none", "function", "garbage", "hang"])
    parser.add_argument("--cpu-ms", type=float, help="compute instead of sleeping")
    parser.add_argument("--tracer", type=int, help="a process that may trace the ranks")
    arguments = parser.parse_args()

    signal.alarm(LONGEST_LIFE_S)
    nccl = ctypes.CDLL(arguments.library)
    if nccl.ToyPrepare(arguments.ranks) != 0:
        sys.exit("cannot make the ranks' barrier")
    for rank in range(arguments.ranks):
        if os.fork() == 0:
            return run_rank(nccl, rank, arguments)
    for _ in range(arguments.ranks):
        if os.wait()[1] != 0:
            sys.exit("a rank failed")


if __name__ == "__main__":
    main()
