"""Times the functions along a sharded dimension, beside DTensor's own. Start it with torchrun.

Each rank takes a GPU of its own and NCCL. With fewer GPUs than ranks they share one through gloo, and then only the
kernels' time and the bytes mean anything.
"""

import argparse
import os
import time
from collections.abc import Callable, Sequence

import torch
import torch.distributed as dist
from rich.console import Console
from rich.table import Table
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Shard

from benchmarks.shared_gpu import send_through_host
from benchmarks.traffic import Traffic
from gpuprims import bincount, scan, segment_reduce, select, sort

RUNS = 3
DTYPES = ("float16", "bfloat16", "float32", "float64")
Call = Callable[[], object]


def _calls(mesh: DeviceMesh, items: int, options: argparse.Namespace) -> dict[str, tuple[Call, Call]]:
    """Ours and torch's, on that many floats for each rank. Where DTensor has no rule, torch's gathers the input."""
    width, bins, k = options.width, options.bins, options.k
    floats = {"dtype": getattr(torch, options.dtype), "device": mesh.device_type}
    torch.manual_seed(dist.get_rank())
    x = DTensor.from_local(torch.randn(items, **floats), mesh, [Shard(0)])
    rows = DTensor.from_local(torch.randn(items // width, width, **floats), mesh, [Shard(0)])
    logits = DTensor.from_local(torch.randn(width, items // width, **floats), mesh, [Shard(1)])
    ids, row_ids = (
        DTensor.from_local(torch.randint(bins, (count,), device=mesh.device_type), mesh, [Shard(0)])
        for count in (items, items // width)
    )
    return {
        "cumsum": (lambda: scan.cumsum(x), lambda: x.cumsum(0)),
        "topk": (lambda: select.topk(logits, k), lambda: logits.topk(k)),
        "sort": (lambda: sort.sort(x), lambda: x.sort(stable=True)),
        "bincount": (lambda: bincount.bincount(ids, length=bins), lambda: ids.full_tensor().bincount(minlength=bins)),
        "segment sum": (
            lambda: segment_reduce.segment_reduce(rows, "sum", indices=row_ids, num_segments=bins),
            lambda: torch.zeros(bins, width, **floats).index_add_(0, row_ids.full_tensor(), rows.full_tensor()),
        ),
    }


def _wall_time(call: Call) -> float:
    dist.barrier()
    torch.cuda.synchronize()
    start = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e6


def _kernel_time(call: Call) -> float:
    """Without the collectives, and the copies through the host that gloo makes."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA], acc_events=True) as profile:
        _wall_time(call)
    on_gpu = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    transfers = ("nccl", "gloo", "Memcpy HtoD", "Memcpy DtoH")
    return sum(event.time_range.elapsed_us() for event in on_gpu if not event.name.startswith(transfers))


def _measure(call: Call) -> list[float]:
    """The best of several runs, on the rank for which that is worst."""
    call()
    with Traffic() as traffic:
        call()
    times = [min(timer(call) for _ in range(RUNS)) for timer in (_wall_time, _kernel_time)]
    figures = torch.tensor([*times, traffic.sent_bytes], dtype=torch.float64)
    dist.all_gather_object(of_all := [figures] * dist.get_world_size(), figures)
    return torch.stack(of_all).amax(0).tolist()


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="torchrun --nproc-per-node N -m benchmarks.sharded", description=__doc__)
    parser.add_argument("--items", type=int, nargs="+", default=[2**24], help="for each rank (default: 2^24)")
    parser.add_argument("--dtype", choices=DTYPES, default="float32", help="of the items (default: float32)")
    parser.add_argument("--width", type=int, default=64, help="rows of the top-k, and columns of the sum (default: 64)")
    parser.add_argument("--bins", type=int, default=4096, help="of the count, and segments of the sum (default: 4096)")
    parser.add_argument("-k", type=int, default=50, help="of the top-k (default: 50)")
    options = parser.parse_args(arguments)
    if min(options.width, options.bins, options.k) < 1:
        parser.error("--width, --bins and -k must be positive")
    if min(options.items) < options.k * options.width:
        parser.error(f"--items must be at least k times the width, {options.k * options.width}")
    if "LOCAL_RANK" not in os.environ or not torch.cuda.is_available():
        parser.error("it needs torchrun and an NVIDIA GPU")
    os.environ.setdefault("GPUPRIMS_BACKGROUND_JOBS", "0")
    transport = "nccl" if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo"
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group(transport)
    if transport == "gloo":
        send_through_host()
    mesh = init_device_mesh("cuda", (dist.get_world_size(),))
    columns = [f"{who} {what}" for who in ("gpuprims", "torch") for what in ("us", "kernel us", "bytes")]
    console = Console(highlight=False, width=140, quiet=dist.get_rank() != 0)
    console.print(f"{torch.cuda.get_device_name()}; {mesh.size()} ranks by {transport}; torch {torch.__version__}")
    for items in options.items:
        table = Table(f"{items:,} {options.dtype}", *columns, box=None, pad_edge=False)
        for name, calls in _calls(mesh, items, options).items():
            table.add_row(name, *(f"{figure:,.0f}" for call in calls for figure in _measure(call)))
        console.print(table)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
