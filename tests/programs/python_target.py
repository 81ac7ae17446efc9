"""usage: python_target.py FOLDER [ACTIVITY]

A process to sample. It writes FOLDER/ready, and runs until FOLDER/stop exists.
Then it prints how many signals it has caught, and how often its main thread
gave up the CPU of its own accord, which a spinning one does only when stopped.
"""

import ctypes
import gc
import os
import resource
import signal
import sys
import threading
import time

PR_SET_PTRACER = 0x59616D61
PR_SET_PTRACER_ANY = ctypes.c_ulong(-1)


def spin():
    sum(range(1_000_000))


def nap():
    time.sleep(0.02)


def collect():
    gc.collect()


def idle(event):
    event.wait()


def main(folder, activity="mixed"):
    signal.alarm(300)
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY)
    # The interpreter writes a byte to this file for each signal, however many come at once.
    caught = os.open(f"{folder}/caught", os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK)
    signal.set_wakeup_fd(caught)
    if activity == "signals":
        signal.signal(signal.SIGRTMIN, lambda *_: None)
    if activity == "mixed":
        threading.Thread(target=idle, args=[threading.Event()], daemon=True).start()
    cache = [[] for _ in range(2_000_000 if activity == "collect" else 0)]
    steps = {"mixed": [spin, nap], "collect": [collect]}.get(activity, [spin])
    os.mkdir(f"{folder}/ready")
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
    while not os.path.exists(f"{folder}/stop"):
        for step in steps:
            step()
    switches = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - before
    cache.clear()
    print(os.fstat(caught).st_size, switches)


main(*sys.argv[1:])
