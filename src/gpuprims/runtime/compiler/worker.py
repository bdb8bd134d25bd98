"""The helper process of background.py. It builds each spec that comes on stdin, at a low priority.

It ends when it is told to, or when stdin closes, which it does however the program dies.
"""

import os
import pickle
import signal
import sys
import threading
from contextlib import suppress

from gpuprims.runtime.compiler import cache
from gpuprims.runtime.compiler.spec import BuildSpec

NICENESS = 10  # a tenth of a busy core; at 19 a build beside busy data loaders takes minutes
RETRY_SECONDS = 0.02


def _build(label: object, spec: BuildSpec, replies: int) -> None:
    try:
        cache.build_without_lock(spec)
    finally:
        os.write(replies, pickle.dumps(label))


def main(replies: int) -> None:
    os.setpgid(0, 0)  # so that one signal reaches every ninja, which passes it on to its compilers
    os.nice(NICENESS)
    builds: list[threading.Thread] = []
    with suppress(EOFError, KeyboardInterrupt, pickle.UnpicklingError):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        while True:
            builds.append(threading.Thread(target=_build, args=(*pickle.load(sys.stdin.buffer), replies)))
            builds[-1].start()
    signal.signal(signal.SIGTERM, lambda *_: None)  # SIG_IGN would be inherited
    for build in builds:
        while build.is_alive():  # it may be about to start its compiler; once that fails, it removes its folder
            os.killpg(0, signal.SIGTERM)
            build.join(RETRY_SECONDS)
    os._exit(0)  # unloading torch takes a second


if __name__ == "__main__":
    main(int(sys.argv[1]))
