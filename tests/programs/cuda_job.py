"""A training loop on the CUDA workload library, which runs until it has been profiled.

ctypes releases the GIL for each call, as PyTorch does, and a second thread then takes it.
"""

import ctypes
import gc
import os
import sys
import threading
import time

gpu = ctypes.CDLL(sys.argv[1])
gpu.StartGpu.restype = ctypes.c_char_p


def reduce_scatter_tensor():
    gpu.ReduceScatter(ctypes.c_int64(300_000))


def vorwärts_步():
    gpu.Forward(ctypes.c_int64(100_000))


def layers():
    for _ in range(3):
        yield vorwärts_步()


def train_step():
    gpu.LoadBatch()
    list(layers())
    reduce_scatter_tensor()
    gpu.Synchronize()


def churn(done):
    while not done.wait(0.001):
        compile("lambda: 0", "churn", "eval")
        gc.collect(0)


def main():
    if problem := gpu.StartGpu():
        sys.exit(problem.decode())
    done = threading.Event()
    threading.Thread(target=churn, args=(done,)).start()
    deadline = time.monotonic() + 100
    while not os.path.exists(os.environ["LAGGARD_DIR"]) and time.monotonic() < deadline:
        train_step()
    done.set()


main()
