"""Builds kernels ahead of need, in a helper process.

load_inline needs process-wide settings, which no thread may change behind a running program. So one thread here only
hands the builds to worker.py. That process lives while there is work, and ends with this one. A lock in the cache lets
one of them run at a time, so the ranks of a job take turns, and each skips what the others have built.
"""

import atexit
import multiprocessing.connection
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

from gpuprims.runtime.compiler import cache
from gpuprims.runtime.compiler.spec import BuildSpec, longest_first

DEFAULT_MAX_JOBS = 4
THREAD_NAME = "gpuprims-builder"
POLL_SECONDS = 0.1  # how soon a new request is seen
EXIT_SECONDS = 1  # far more than the helper takes to stop its compilers


def max_jobs() -> int:
    if not (setting := os.environ.get("GPUPRIMS_BACKGROUND_JOBS")):
        return max(min(len(os.sched_getaffinity(0)) // 2, DEFAULT_MAX_JOBS), 1)
    if not setting.isdecimal():
        raise ValueError(f"GPUPRIMS_BACKGROUND_JOBS must be a number of cores, or 0 for none, not {setting!r}")
    return int(setting)


class _Builder:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._queue: list[BuildSpec] = []
        self._is_done: dict[BuildSpec, bool] = {}  # of all that were ever requested; a failure is done too
        self._thread: threading.Thread | None = None
        self._helper: subprocess.Popen[bytes] | None = None

    def request(self, specs: Sequence[BuildSpec], is_urgent: bool = False) -> bool:
        """Returns whether any of them is still to come."""
        if not max_jobs():
            return False
        with self._lock:
            new = longest_first(spec for spec in specs if spec not in self._is_done)
            self._is_done.update(dict.fromkeys(new, False))
            self._queue += new
            if is_urgent:
                self._queue.sort(key=lambda spec: spec not in specs)
            if new and self._thread is None:
                self._thread = threading.Thread(target=self._serve, name=THREAD_NAME, daemon=True)
                atexit.unregister(self._stop)
                atexit.register(self._stop)
                try:
                    self._thread.start()
                except RuntimeError:  # the interpreter is shutting down
                    self._give_up()
            return not all(self._is_done[spec] for spec in specs)

    def _serve(self) -> None:
        try:
            while self._has_work():
                if spec := self._next_missing():
                    with self._lock:
                        self._queue.insert(0, spec)
                    cache.require_buildable()
                    with cache.locked("background"):
                        self._run_helper()
        except Exception:  # a call that needs one of them builds it, and says why
            with self._lock:
                self._give_up()

    def _give_up(self) -> None:
        self._queue.clear()
        self._is_done, self._thread = dict.fromkeys(self._is_done, True), None

    def _has_work(self) -> bool:
        with self._lock:
            if not self._queue:
                self._thread = None
            return bool(self._queue)

    def _pop(self) -> BuildSpec | None:
        with self._lock:
            return self._queue.pop(0) if self._queue else None

    def _next_missing(self) -> BuildSpec | None:
        while spec := self._pop():
            if not cache.is_built(spec):
                return spec
            self._is_done[spec] = True
        return None

    def _run_helper(self) -> None:
        if (spec := self._next_missing()) is None:  # another process has built them while this one waited
            return
        variables = {
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "GPUPRIMS_CACHE_DIR": str(cache.directory()),
            "CUDA_VISIBLE_DEVICES": "",
        }
        replies, reply_end = os.pipe()  # not its stdout, on which an import may print
        with open(replies, "rb", buffering=0) as finished:
            with open(reply_end, "wb"):
                self._helper = helper = subprocess.Popen(
                    [sys.executable, "-m", "gpuprims.runtime.compiler.worker", str(reply_end)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[reply_end],
                    env={**os.environ, **variables},
                    cwd="/",
                )
            assert helper.stdin is not None
            running: dict[str, BuildSpec] = {}
            try:
                while spec or running:
                    if spec:
                        running[spec.name] = spec
                        helper.stdin.write(pickle.dumps((spec.name, spec)))
                        helper.stdin.flush()
                    # Unlike select.select, this takes file descriptors above 1,023.
                    elif multiprocessing.connection.wait([finished.fileno()], POLL_SECONDS):
                        self._is_done[running.pop(pickle.load(finished))] = True
                    spec = self._next_missing() if len(running) < max_jobs() else None
            finally:
                self._stop()

    def _stop(self) -> None:
        if helper := self._helper:
            helper.terminate()
            with suppress(subprocess.TimeoutExpired):
                helper.wait(EXIT_SECONDS)


request = _Builder().request
