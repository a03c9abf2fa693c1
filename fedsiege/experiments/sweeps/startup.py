"""What a process does before it imports torch, which takes seconds."""

import gc
import os
import signal
import threading
import time
from contextlib import suppress
from importlib import import_module
from types import ModuleType


def import_without_gc(name: str) -> ModuleType:
    """Import without looking for garbage among the new objects, now or at exit: a third faster."""
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def start_worker(parent: int) -> None:
    """Leave Ctrl-C to the parent, keep off its standard output, and end when it does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)
    threading.Thread(target=_watch, args=(parent,), daemon=True).start()
    import_without_gc("fedsiege.experiments.sweeps.worker")


def _watch(parent: int) -> None:
    """This notices even a SIGKILL. `os.getppid` would not do: on Windows it never changes."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(1)
