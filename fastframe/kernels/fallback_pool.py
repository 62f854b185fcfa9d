"""The numba backend's threads.

`ThreadPoolExecutor` and `Thread.start` take locks in Python code, so Ctrl-C can leave one held and a thread
blocked for good. Here a thread waits only on a `SimpleQueue`, and each step is one atomic call.
"""

from __future__ import annotations

import _thread
import os
import weakref
from queue import SimpleQueue

from fastframe.kernels.contract import Job


class _Task:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._outcome: int | Exception = 0
        self._claim, self.unfinished = _thread.allocate_lock(), _thread.allocate_lock()
        self.unfinished.acquire()

    def run_unless_claimed(self) -> None:
        if self._claim.acquire(blocking=False):
            try:
                self._outcome = self._job.run()
            except Exception as error:
                self._outcome = error
            self.unfinished.release()

    def status(self) -> int:
        with self.unfinished:
            if isinstance(self._outcome, Exception):
                raise self._outcome
            return self._outcome


class _Threads:
    """Apart from the pool, so that they do not keep it alive."""

    def __init__(self) -> None:
        self.queue: SimpleQueue[_Task | None] = SimpleQueue()
        self.owner = os.getpid()
        self._running: dict[int, _thread.LockType] = {}
        self._is_stopping = False

    def add(self) -> None:
        running = _thread.allocate_lock()
        running.acquire()
        self._running[_thread.start_new_thread(self._work, (running,))] = running

    def _work(self, running: _thread.LockType) -> None:
        while (task := self.queue.get()) is not None:
            if not self._is_stopping:
                task.run_unless_claimed()
        self.queue.put(None)
        running.release()

    def stop(self) -> None:
        # A forked child has the pool's memory but not its threads.
        if self.owner != os.getpid():
            return
        self._is_stopping = True
        self.queue.put(None)
        for thread, running in self._running.items():
            # The garbage collector may close the pool from one of its own threads.
            if thread != _thread.get_ident():
                with running:
                    pass


class Pool:
    def __init__(self, threads: int) -> None:
        self._tasks: dict[Job, _Task] = {}
        self._threads = _Threads()
        # Also at exit, and if Ctrl-C arrives in `close` or before anyone can call it.
        self._finalizer = weakref.finalize(self, self._threads.stop)
        for _ in range(threads):
            self._threads.add()

    def submit(self, job: Job) -> None:
        self._tasks[job] = _Task(job)
        self._threads.queue.put(self._tasks[job])

    def is_done(self, job: Job) -> bool:
        return not self._tasks[job].unfinished.locked()

    def wait(self, job: Job) -> int:
        if self._threads.owner != os.getpid():
            raise ValueError("the pool belongs to the parent process")
        for task in self._tasks.values():
            if self.is_done(job):
                break
            task.run_unless_claimed()
        return self._tasks.pop(job).status()

    def close(self) -> None:
        self._threads.stop()
        # A Ctrl-C that arrived in the finalizer would be swallowed.
        self._finalizer.detach()
        self._tasks.clear()
