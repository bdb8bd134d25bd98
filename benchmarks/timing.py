"""The two ways that a call is timed, in microseconds."""

import functools
import statistics
import time
from collections.abc import Callable, Sequence

import torch

MOST_RUNS = 25
SECONDS_PER_CALL = 0.2  # slower calls get fewer runs, down to one
ROUNDS = 9
BACK_TO_BACK_CALLS = 300  # of a round that repeats one call
FLUSH_BYTES = 256 * 2**20

# Waking autograd's own thread takes an erratic while.
_backward_on_this_thread = functools.partial(torch.autograd.set_multithreading_enabled, False)


@functools.cache
def _flush_buffer() -> torch.Tensor:
    return torch.ones(FLUSH_BYTES // 4, device="cuda")


def device_time(call: Callable[[], object]) -> float:
    """The median between CUDA events. Reading a large buffer first empties the L2 cache and hides the host's time."""
    call()
    times: list[float] = []
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    with _backward_on_this_thread():
        while len(times) < MOST_RUNS and sum(times) < SECONDS_PER_CALL * 1e6:
            _flush_buffer().sum()  # a write would leave dirty lines for the call to evict
            start.record()
            call()
            end.record()
            end.synchronize()
            times.append(start.elapsed_time(end) * 1e3)
    return statistics.median(times)


def host_time(calls: Sequence[Callable[[], object]]) -> float:
    """Wall time for each call: the median of several rounds, in each of which a share of them runs back to back."""
    times = []
    with _backward_on_this_thread():
        for share in (calls[at::ROUNDS] for at in range(ROUNDS)):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for call in share:
                call()
            torch.cuda.synchronize()
            times.append((time.perf_counter() - start) / len(share) * 1e6)
    return statistics.median(times)


def copy_rate() -> float:
    """Bytes read and written per microsecond by a device-to-device copy."""
    source = torch.randn(2**28, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / device_time(lambda: target.copy_(source))
