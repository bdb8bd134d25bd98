"""The workloads. A target is in microseconds on an H100, or relative to torch, the fastest peer or the floor."""

import argparse
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import bfloat16 as bf16
from torch import bool as boolean
from torch import complex64 as c64
from torch import float16 as f16
from torch import float32 as f32
from torch import float64 as f64
from torch import int16 as i16
from torch import int32 as i32
from torch import int64 as i64
from torch import uint8 as u8

from benchmarks import host, models
from benchmarks.compactions import compress, confusion_matrix, distinct, histogram, nonzero
from benchmarks.graphs import gathered, power_law_graph, repetition, selection, shuffled_bags, zipf_bags
from benchmarks.host import accelerated, fresh, on_default_device, repeated, with_backward
from benchmarks.inputs import (
    ascending,
    below,
    clusters,
    descending,
    equal_segments,
    few_live_bits,
    half_zeros,
    hashed,
    in_order,
    leaderboard,
    one_hot_value,
    packed_fields,
    pile_of_segments,
    power_law_segments,
    probabilities,
    ragged_segments,
    random_bits,
    sparse_bits,
    tile_and_depth,
    zipf,
)
from benchmarks.operators import affine_pair, rotating_recurrence
from benchmarks.problems import (
    Problem,
    add,
    add_n,
    bincount,
    bincount_with_backward,
    group_by,
    index_add,
    lexsort,
    recurrence,
    scan,
    segment_reduce,
    segment_softmax,
    sort,
    sort_by_key,
    sort_values,
)
from benchmarks.programs import embedding_bag_step, pyg
from benchmarks.selections import median, quantiles, sampler, top_p, topk


class TimesTorch(NamedTuple):
    factor: float


class FasterThanPeers(NamedTuple):
    """The fastest peer's time divided by `factor`."""

    factor: float


class OfFloor(NamedTuple):
    """The floor divided by `share`, plus the time of a launch."""

    share: float
    launch: float = 8


class NoSlower(NamedTuple):
    """For unchanged code under accelerate(): torch's wall time by `factor`, plus some for each intercepted call."""

    factor: float = 1.03
    per_call: float = 7


Target = float | TimesTorch | FasterThanPeers | OfFloor | NoSlower | None
DENSE, RAGGED, SEGMENTS = OfFloor(0.88), OfFloor(0.75), OfFloor(0.82, launch=10)


@dataclass
class Workload:
    name: str
    target: Target
    build: Callable[[], Problem]
    is_wall_time: bool = False  # or else the GPU's time alone


def row(name: str, target: Target, build: Callable[..., Problem], /, *args: Any, **kwargs: Any) -> Workload:
    is_wall_time = name.startswith(("call/", "host/", "model/"))
    return Workload(name, target, functools.partial(build, *args, **kwargs), is_wall_time)


def model_rows() -> Iterator[Workload]:
    for name, model in models.MODELS.items():
        for label, size in (("small", model.small), ("large", model.large)):
            yield row(f"model/{name}, {label}", NoSlower(), models.steps, name, size)
            if model.has_changing_shapes:
                yield row(f"model/{name}, {label}, fresh", NoSlower(), models.steps, name, size, is_fresh=True)


def select(workloads: Sequence[Workload], names: Sequence[str], parser: argparse.ArgumentParser) -> list[Workload]:
    """Those whose name contains one of `names`, or all."""
    if unmatched := [name for name in names if not any(name in workload.name for workload in workloads)]:
        parser.error(f"no workload's name contains {unmatched[0]!r}; see python -m benchmarks --list")
    return [workload for workload in workloads if any(name in workload.name for name in names or [""])]


def graph(nodes: int, edges: float) -> Callable[[], Any]:
    return functools.partial(power_law_graph, nodes, int(edges))


ZIPF_BAGS = functools.partial(zipf_bags, 65536, 20, 2**20)

# fmt: off
WORKLOADS = [
    row("scan/f32 2^18", 8.8, scan, (2**18,), f32),
    row("scan/f32 2^20", 11.2, scan, (2**20,), f32),
    row("scan/f32 2^24", 58, scan, (2**24,), f32),
    row("scan/f32 2^28", 760, scan, (2**28,), f32),
    row("scan/i32 2^27", 408, scan, (2**27,), i32, result=i32),
    row("scan/i64 2^26", 408, scan, (2**26,), i64),
    row("scan/bf16 2^27", 208, scan, (2**27,), bf16),
    row("scan/bool->i64 2^26", 233, scan, (2**26,), boolean),
    row("scan/f32 [64,151936]", 37, scan, (64, 151936), f32),
    row("scan/f32 [8,2^23]", 208, scan, (8, 2**23), f32),
    row("scan/f32 [16384,4096]", 179, scan, (16384, 4096), f32),
    row("scan/f32 [2^21,32]", 181, scan, (2**21, 32), f32),
    row("scan/f32 [4096,16384] dim0", 208, scan, (4096, 16384), f32, dim=0),
    row("scan/f32 [2^18,64] dim0", 58, scan, (2**18, 64), f32, dim=0),
    row("scan/cummax f32 2^24", 108, scan, (2**24,), f32, name="cummax"),
    row("scan/logcumsumexp f32 2^26", 260, scan, (2**26,), f32, name="logcumsumexp"),
    row("scan/cumprod f32 2^26", DENSE, scan, (2**26,), f32, name="cumprod"),
    row("scan/f64 3e7 reverse exclusive", DENSE, scan, (3 * 10**7,), f64, reverse=True, exclusive=True),
    row("scan/f32 [9e6,7]", DENSE, scan, (9 * 10**6, 7), f32),
    row("scan/f16 [2001,50257]", DENSE, scan, (2001, 50257), f16),
    row("scan/f32 [2e7,3] dim0", DENSE, scan, (2 * 10**7, 3), f32, dim=0),
    row("scan/f32 [3e6,17] dim0", DENSE, scan, (3 * 10**6, 17), f32, dim=0),
    row("scan/f32 [6e4,1001] dim0", DENSE, scan, (6 * 10**4, 1001), f32, dim=0),
    row("scan/bf16 [4e5,257] dim0", OfFloor(1 / 1.5), scan, (4 * 10**5, 257), bf16, dim=0),
    row("scan/f32 [8,2^23] dim0", DENSE, scan, (8, 2**23), f32, dim=0),
    row("scan/f32 [512,131072] dim0", DENSE, scan, (512, 131072), f32, dim=0),
    row("scan/f32 [1e6,9,5] dim1", DENSE, scan, (10**6, 9, 5), f32, dim=1),
    row("scan/bf16 [32,4096,1024] dim1", DENSE, scan, (32, 4096, 1024), bf16, dim=1),
    row("scan/f32 2^26 powerlaw segments", RAGGED, scan, (2**26,), f32, segments=power_law_segments),
    row("scan/f32 [2^20,64] dim0 ragged16", RAGGED, scan, (2**20, 64), f32, dim=0, segments=ragged_segments(16)),
    row("scan/recurrence f32 [2^16,1000] scalar", RAGGED, recurrence, (2**16, 1000), f32, -1, 0.99),
    row("scan/recurrence f32 [16,1024,4096] dim2", RAGGED, recurrence, (16, 1024, 4096), f32, 2),
    row("scan/recurrence f32 [16,4096,1024] dim1", RAGGED, recurrence, (16, 4096, 1024), f32, 1),
    row("scan/recurrence bf16 [16,4096,1024] dim1", RAGGED, recurrence, (16, 4096, 1024), bf16, 1),
    row("scan/recurrence f32 [16,4096,1024] dim1 per channel", RAGGED, recurrence, (16, 4096, 1024), f32, 1, (1024,)),
    row("scan/recurrence+backward f32 [16,1024,4096] dim2", RAGGED,
        recurrence, (16, 1024, 4096), f32, 2, backward=True),
    row("scan/recurrence+backward f32 [16,4096,1024] dim1", RAGGED,
        recurrence, (16, 4096, 1024), f32, 1, backward=True),

    row("operator/cumsum bf16 [3e6,33] dim0", OfFloor(1 / 1.5), scan, (3 * 10**6, 33), bf16, dim=0),
    row("operator/cumsum f32 2^24, 2^22 empty segments in a pile", OfFloor(1 / 2, launch=20),
        scan, (2**24,), f32, segments=pile_of_segments(2**22)),
    row("operator/recurrence complex64 [16,1024,2048] dim1 per channel", OfFloor(1 / 1.4, launch=10),
        rotating_recurrence, (16, 1024, 2048), c64, 1),
    row("operator/user's affine pair f32 [16,1024,2048] dim1", OfFloor(1 / 1.25, launch=10),
        affine_pair, (16, 1024, 2048), f32, 1),

    row("sort/values f32 leaderboard 1e5", 25, sort_values, (10**5,), f32, leaderboard),
    row("sort/values f32 leaderboard 1e6", 45, sort_values, (10**6,), f32, leaderboard),
    row("sort/values f32 leaderboard 1e7", 200, sort_values, (10**7,), f32, leaderboard),
    row("sort/values f32 leaderboard 1e8", FasterThanPeers(1.7), sort_values, (10**8,), f32, leaderboard),
    row("sort/values f32 normal 1e8", FasterThanPeers(1.7), sort_values, (10**8,), f32),
    row("sort/values i32 random bits 1e8", FasterThanPeers(1.7), sort_values, (10**8,), i32, random_bits),
    row("sort/values i64 random bits 2^26", 1750, sort_values, (2**26,), i64, random_bits),
    row("sort/values bf16 1e8", 200, sort_values, (10**8,), bf16),
    row("sort/values f32 [65536,256]", 150, sort_values, (65536, 256), f32),
    row("sort/values f32 powerlaw segments 2^25", 1000, sort_values, (2**25,), f32, segments=power_law_segments),
    row("sort/values f32 1e8 sorted", None, sort_values, (10**8,), f32, ascending),
    row("sort/values f32 1e8 reversed", None, sort_values, (10**8,), f32, descending),
    row("sort/values f32 1e8 half zeros", None, sort_values, (10**8,), f32, half_zeros),
    row("sort/values i32 1e8 all equal", None, sort_values, (10**8,), i32, below(1)),
    row("sort/values i32 1e8 two values", None, sort_values, (10**8,), i32, below(2)),
    row("sort/values i32 1e8 zipf", None, sort_values, (10**8,), i32, zipf(10**7)),
    row("sort/values i32 1e8 every other bit", None, sort_values, (10**8,), i32, few_live_bits),
    row("sort/values i32 1e8 3 clusters", None, sort_values, (10**8,), i32, clusters(3, 10**5)),
    row("sort/values i32 1e8 1e6 clusters", None, sort_values, (10**8,), i32, clusters(10**6, 64)),
    row("sort/values i64 2^26 every other bit", None, sort_values, (2**26,), i64, few_live_bits),
    row("sort/values i64 2^26 3 clusters", None, sort_values, (2**26,), i64, clusters(3, 10**9)),
    row("sort/pairs f32+i32 1e8", 2700, sort_by_key, 10**8, f32, i32),
    row("sort/pairs f32+i32 1e8 half zeros", None, sort_by_key, 10**8, f32, i32, half_zeros),
    row("sort/pairs i32+i32 1e8 zipf", None, sort_by_key, 10**8, i32, i32, zipf(10**7)),
    row("sort/pairs i64<2^45 +i32 2e7", 890, sort_by_key, 2 * 10**7, i64, i32, below(2**45)),
    row("sort/pairs i16+i32 random bits 1e8", FasterThanPeers(1), sort_by_key, 10**8, i16, i32, random_bits),
    row("sort/pairs u8+i32 random bits 1e8", None, sort_by_key, 10**8, u8, i32, random_bits),
    row("sort/indexed bf16 1e8", TimesTorch(0.5), sort, (10**8,), bf16),
    row("sort/indexed f32 1e6", 55, sort, (10**6,), f32),
    row("sort/indexed f32 1e8", TimesTorch(1 / 2.15), sort, (10**8,), f32),
    row("sort/indexed i64<2.4M 6e7", 1900, sort, (6 * 10**7,), i64, below(2_400_000)),
    row("sort/indexed i64<128 2^17", 25, sort, (2**17,), i64, below(128)),
    row("sort/indexed f32 [64,151936] desc", 380, sort, (64, 151936), f32, probabilities, descending=True),
    row("sort/indexed f32 [4096,4096]", 270, sort, (4096, 4096), f32),
    row("sort/indexed f32 [2^19,32]", 130, sort, (2**19, 32), f32),
    row("sort/indexed f32 [4096,4096] half zeros", TimesTorch(1), sort, (4096, 4096), f32, half_zeros),
    row("sort/indexed f32 [4096,4096] dim0", TimesTorch(1), sort, (4096, 4096), f32, dim=0),
    row("sort/indexed bf16 [1,128256] desc", TimesTorch(0.5), sort, (1, 128256), bf16, descending=True),
    row("sort/group_by 16384 ids, 256 groups", 15, group_by, 16384, 256),
    row("sort/group_by 1e6 ids, 8 groups", TimesTorch(1 / 3), group_by, 10**6, 8),
    row("sort/group_by 1e6 ids, 512 groups", TimesTorch(1 / 3), group_by, 10**6, 512),
    row("sort/group_by 1e6 ids, 1e6 groups zipf", TimesTorch(1 / 3), group_by, 10**6, 10**6, zipf(10**6)),
    row("sort/group_by 6e7 ids, 2.4M groups", TimesTorch(1 / 3), group_by, 6 * 10**7, 2_400_000),
    row("sort/lexsort 2 x i64<1e6 1e7", TimesTorch(0.5), lexsort, 10**7, (i64, i64), below(10**6)),
    row("sort/lexsort 3 x f32 1e5", TimesTorch(0.5), lexsort, 10**5, (f32, f32, f32), half_zeros),

    row("keys/sort i64 2^20, two fields", FasterThanPeers(1.3),
        sort, (2**20,), i64, packed_fields(300, 10**4, width=32)),
    row("keys/sort i64 2^20, four fields", FasterThanPeers(1.3),
        sort, (2**20,), i64, packed_fields(*[30] * 4, width=16)),
    row("keys/sort i64 2^20, sparse bits", FasterThanPeers(1.3), sort, (2**20,), i64, sparse_bits),
    row("keys/sort i64 2^24, sparse bits", FasterThanPeers(1.3), sort, (2**24,), i64, sparse_bits),
    row("keys/sort i64 2^23, tile and depth", FasterThanPeers(2), sort, (2**23,), i64, tile_and_depth),
    row("keys/sort pairs i32+i32 1e8, 1e6 clusters", FasterThanPeers(1.15),
        sort_by_key, 10**8, i32, i32, clusters(10**6, 64)),

    row("vectoradd/f16 1024^2", 6.2, add, (1024, 1024), f16),
    row("vectoradd/f16 4096^2", 32, add, (4096, 4096), f16),
    row("vectoradd/f16 16384^2", 525, add, (16384, 16384), f16),
    row("vectoradd/f16 8192^2 misaligned", 136, add, (8192, 8192), f16, "misaligned"),
    row("vectoradd/f16 8192^2 bias", 90, add, (8192, 8192), f16, "bias"),
    row("vectoradd/f16 8192^2 transposed", 137, add, (8192, 8192), f16, "transposed"),
    row("vectoradd/f16 [8191,8193] bias", None, add, (8191, 8193), f16, "bias"),
    row("vectoradd/f32 [2^24,3] bias", None, add, (2**24, 3), f32, "bias"),
    row("vectoradd/f16 [8191,8193] transposed", None, add, (8191, 8193), f16, "transposed"),
    row("vectoradd/f32 [64,3136,256] transposed", None, add, (64, 3136, 256), f32, "transposed"),
    row("vectoradd/u8 2^27", None, add, (2**27,), u8),
    row("vectoradd/u8 2^27 misaligned", None, add, (2**27,), u8, "misaligned"),
    row("vectoradd/f64 3e7", None, add, (3 * 10**7,), f64),
    row("vectoradd/add_n 8 x f16 2^25", TimesTorch(0.5), add_n, (2**25,), f16, 8),
    row("vectoradd/add_n 8 x f32 2^22", TimesTorch(0.5), add_n, (2**22,), f32, 8),

    row("bincount/u8 256 bins 10485760, 10% one value", 11.9, bincount, 10485760, u8, 256, one_hot_value(256, 0.1)),
    row("bincount/u8 256 bins 2621440, 90% one value", 8.5, bincount, 2621440, u8, 256, one_hot_value(256, 0.9)),
    row("bincount/u8 256 bins 2^29", 208, bincount, 2**29, u8, 256),
    row("bincount/u8 256 bins 2^29, no length", 208, bincount, 2**29, u8, 256, gives_length=False),
    row("bincount/i64 128 bins 2^17", 8.0, bincount, 2**17, i64, 128),
    row("bincount/i64 361 bins 2^26, 90% one value", 208, bincount, 2**26, i64, 361, one_hot_value(361, 0.9)),
    row("bincount/i32 50257 bins 2^27 zipf", 208, bincount, 2**27, i32, 50257, zipf(50257)),
    row("bincount/i64 2.4M bins 2^26", 525, bincount, 2**26, i64, 2_400_000),
    row("bincount/i64 2.4M bins 2^26 zipf", 650, bincount, 2**26, i64, 2_400_000, zipf(2_400_000)),
    row("bincount/i32 1024 bins 2^26 f32 weights", 220, bincount, 2**26, i32, 1024, weight_dtype=f32),
    row("bincount/i64 1M bins 2^26 f32 weights", 800, bincount, 2**26, i64, 10**6, weight_dtype=f32),
    row("bincount/i32 1e8 bins 2^26", TimesTorch(0.5), bincount, 2**26, i32, 10**8),
    row("bincount/i32 1e8 bins 2^26 f32 weights", TimesTorch(0.5), bincount, 2**26, i32, 10**8, weight_dtype=f32),
    row("bincount/i32 1024 bins 2^26 f64 weights", TimesTorch(0.5), bincount, 2**26, i32, 1024, weight_dtype=f64),
    row("bincount/i32 1M bins 2^26 f64 weights", TimesTorch(0.5), bincount, 2**26, i32, 10**6, weight_dtype=f64),
    row("bincount/i32 1e8 bins 2^26 f32 weights, sorted", TimesTorch(1),
        bincount, 2**26, i32, 10**8, in_order(below(10**8)), f32),
    row("bincount/i32 1024 bins 2^26 f32 weights, with backward", DENSE, bincount_with_backward, 2**26, i32, 1024, f32),

    row("segment_reduce/sum f32 2^26 len 4", 198, segment_reduce, (2**26,), f32, "sum", equal_segments(4)),
    row("segment_reduce/sum f32 2^26 len 32", 127, segment_reduce, (2**26,), f32, "sum", equal_segments(32)),
    row("segment_reduce/sum f32 2^26 len 1024", 102, segment_reduce, (2**26,), f32, "sum", equal_segments(1024)),
    row("segment_reduce/sum f32 2^26 len 16777216", 117, segment_reduce, (2**26,), f32, "sum", equal_segments(2**24)),
    row("segment_reduce/sum f32 2^26 len powerlaw", 132, segment_reduce, (2**26,), f32, "sum", power_law_segments),
    row("segment_reduce/sum f32 [2^22,64] powerlaw", 460, segment_reduce, (2**22, 64), f32, "sum", power_law_segments),
    row("segment_reduce/mean bf16 [2^21,128] ragged16", 239,
        segment_reduce, (2**21, 128), bf16, "mean", ragged_segments(16)),
    row("segment_reduce/max f32 [2^24,3] ragged1000", 91,
        segment_reduce, (2**24, 3), f32, "max", ragged_segments(1000)),
    row("segment_reduce/mean bf16 [32768,4096] ragged512", 118,
        segment_reduce, (32768, 4096), bf16, "mean", ragged_segments(512)),
    row("segment_reduce/sum+backward f32 [2^21,64] powerlaw", 462,
        segment_reduce, (2**21, 64), f32, "sum", power_law_segments, backward=True),
    row("segment_reduce/max+backward f32 [2^21,64] ragged16", 682,
        segment_reduce, (2**21, 64), f32, "max", ragged_segments(16), backward=True),
    row("segment_reduce/sum f32 [2^21,33] powerlaw", SEGMENTS,
        segment_reduce, (2**21, 33), f32, "sum", power_law_segments),
    row("segment_reduce/sum+backward f32 2^26 powerlaw", SEGMENTS,
        segment_reduce, (2**26,), f32, "sum", power_law_segments, backward=True),
    row("segment_reduce/prod+backward f32 [2^21,32] ragged16", SEGMENTS,
        segment_reduce, (2**21, 32), f32, "prod", ragged_segments(16), backward=True),
    row("segment_reduce/softmax f32 [2^23,8] powerlaw", TimesTorch(1 / 3),
        segment_softmax, (2**23, 8), f32, power_law_segments),
    row("segment_reduce/sum f32 [2^21,32] unsorted indices", TimesTorch(1), index_add, (2**21, 32), f32, 100_000),
    row("segment_reduce/sum f16 [2^22,45] ragged16", SEGMENTS,
        segment_reduce, (2**22, 45), f16, "sum", ragged_segments(16)),

    row("gather/sum f32 170k nodes, 2M edges, width 128", FasterThanPeers(1.5),
        gathered, graph(170_000, 2e6), 128, f32),
    row("gather/sum f32 1M nodes, 25M edges, width 128", FasterThanPeers(1.5), gathered, graph(10**6, 25e6), 128, f32),
    row("gather/sum f32 233k nodes, 40M edges, width 256", FasterThanPeers(1.5),
        gathered, graph(233_000, 4e7), 256, f32),
    row("gather/sum f32 2.4M nodes, 60M edges, width 16", FasterThanPeers(3), gathered, graph(2_400_000, 6e7), 16, f32),
    row("gather/weighted sum bf16 1M nodes, 25M edges, width 256", FasterThanPeers(2),
        gathered, graph(10**6, 25e6), 256, bf16, weighted=True),
    row("gather/max+backward f32 170k nodes, 2M edges, width 128", FasterThanPeers(6),
        gathered, graph(170_000, 2e6), 128, f32, "max", backward=True),
    row("gather/weighted sum+backward f32 170k nodes, 2M edges, width 128", FasterThanPeers(10),
        gathered, graph(170_000, 2e6), 128, f32, weighted=True, backward=True),
    row("gather/65536 bags of 20, zipf over f32 [2^20,128]", FasterThanPeers(1.2), gathered, ZIPF_BAGS, 128, f32),
    row("gather/weighted 8192 bags of 8, each row of bf16 [65536,2048] once", OfFloor(1 / 1.2, launch=10),
        gathered, functools.partial(shuffled_bags, 8192, 8), 2048, bf16, weighted=True),

    row("expand/2M rows of f32 [170k,128]", OfFloor(1 / 1.3, launch=10), selection, 2 * 10**6, (170_000, 128), f32),
    row("expand/2^24 rows of f32 [2^20,4]", OfFloor(1 / 1.6, launch=10), selection, 2**24, (2**20, 4), f32),
    row("expand/i64 2^25 len 2", OfFloor(1 / 1.3, launch=10), repetition, 2**25, i64, 2),
    row("expand/i64 2^25 len 2^19", OfFloor(1 / 1.3, launch=10), repetition, 2**25, i64, 2**19),

    row("scatter/sum f32 [2e6,128] in 170k", FasterThanPeers(2), index_add, (2 * 10**6, 128), f32, 170_000),
    row("scatter/sum f32 2e7 in 170k", FasterThanPeers(1), index_add, (2 * 10**7,), f32, 170_000),
    row("scatter/sum f32 [1e7,4] in 170k zipf", FasterThanPeers(2), index_add, (10**7, 4), f32, 170_000, zipf(170_000)),
    row("scatter/sum f32 1000 in 2^24", TimesTorch(1.25), index_add, (1000,), f32, 2**24),
    row("scatter/sum f32 [1000,4] in 2^24", TimesTorch(1.25), index_add, (1000, 4), f32, 2**24),

    row("select/top 50 f32 [1,151936]", OfFloor(1 / 1.3, launch=18), topk, (1, 151936), f32, 50),
    row("select/top 50 f32 [64,151936]", OfFloor(1 / 1.3, launch=18), topk, (64, 151936), f32, 50),
    row("select/top 50 f32 [256,151936]", OfFloor(1 / 1.3, launch=18), topk, (256, 151936), f32, 50),
    row("select/top 50 f32 [256,151936] ascending", OfFloor(1 / 1.6, launch=20),
        topk, (256, 151936), f32, 50, ascending),
    row("select/top 2048 bf16 [64,131072]", OfFloor(1 / 2, launch=28), topk, (64, 131072), bf16, 2048),
    row("select/top 8 f32 [16384,256]", OfFloor(1 / 1.5, launch=8), topk, (16384, 256), f32, 8),
    row("select/top 64 f32 [16384,4096]", OfFloor(1 / 1.6, launch=10), topk, (16384, 4096), f32, 64),
    row("select/top 1000 f32 1e8", OfFloor(1 / 1.15, launch=35), topk, (10**8,), f32, 1000),
    row("select/top 1e6 f32 1e8", OfFloor(1 / 1.3, launch=100), topk, (10**8,), f32, 10**6),
    row("select/median f32 1e8", OfFloor(1 / 1.3, launch=50), median, (10**8,), f32),
    row("select/median f32 1e8 half zeros", TimesTorch(1), median, (10**8,), f32, half_zeros),
    row("select/median f32 [16384,3900] rows", OfFloor(1 / 2, launch=15), median, (16384, 3900), f32),
    row("select/3 quantiles f32 1.6e7", OfFloor(1 / 2, launch=55), quantiles, 16 * 10**6, f32),
    row("select/top-p f32 [64,151936]", OfFloor(1 / 3, launch=30), top_p, (64, 151936), f32),

    row("compact/nonzero 2^27, half set", OfFloor(1 / 1.2, launch=10), nonzero, 2**27, 0.5),
    row("compact/f32 2^26, half kept", OfFloor(1 / 1.3, launch=35), compress, (2**26,), f32, 0.5),
    row("compact/f32 [2^23,4], half kept", OfFloor(1 / 1.3, launch=35), compress, (2**23, 4), f32, 0.5),
    row("compact/f32 [2^21,128], 1% kept", TimesTorch(1 / 1.3), compress, (2**21, 128), f32, 0.01),
    row("compact/unique of 1.7e7 in 19", OfFloor(1 / 2.2, launch=50),
        distinct, "unique", 17 * 10**6, i64, below(19), gives_all=False),
    row("compact/unique+inverse+counts of 1e7 zipf in 1e6", FasterThanPeers(5),
        distinct, "unique", 10**7, i64, zipf(10**6)),
    row("compact/unique+inverse+counts of 1e7 zipf in 1e6, hashed to 64 bits", FasterThanPeers(2.2),
        distinct, "unique", 10**7, i64, hashed(zipf(10**6))),
    row("compact/runs+inverse+counts of 2^26", OfFloor(1 / 1.3, launch=40),
        distinct, "unique_consecutive", 2**26, i64, in_order(zipf(10**6))),
    row("compact/histogram f32 2^27 normal, 256 bins", OfFloor(1 / 1.15, launch=10),
        histogram, 2**27, f32, 256, (-4, 4)),
    row("compact/histogram f32 1e6 normal, 1e5 bins", None, histogram, 10**6, f32, 10**5, (-4, 4)),

    row("program/PyG sage, accelerated", TimesTorch(1 / 1.6), pyg, "sage", "accelerated"),
    row("program/PyG sage, deterministic", TimesTorch(1 / 7), pyg, "sage", "deterministic"),
    row("program/PyG sage, ported", TimesTorch(1 / 3), pyg, "sage", "ported"),
    row("program/PyG sage, ported, both compiled", TimesTorch(1 / 1.2), pyg, "sage", "compiled"),
    row("program/PyG gat, accelerated", TimesTorch(1 / 2), pyg, "gat", "accelerated"),
    row("program/PyG gat, deterministic", TimesTorch(1 / 7), pyg, "gat", "deterministic"),
    row("program/PyG gat, ported", TimesTorch(1 / 4), pyg, "gat", "ported"),
    row("program/PyG gat, ported, both compiled", TimesTorch(1 / 1.2), pyg, "gat", "compiled"),
    row("program/embedding_bag step, accelerated", TimesTorch(1 / 3), embedding_bag_step, ZIPF_BAGS),
    row("program/top-k sampler, accelerated", TimesTorch(1 / 6), sampler, (256, 151936), 50),
    row("program/torchmetrics confusion matrix, accelerated", TimesTorch(1 / 3), confusion_matrix, 17 * 10**6, 19),

    *model_rows(),

    row("call/scan f32 1000", TimesTorch(0.85), scan, (1000,), f32),
    row("call/sort indexed f32 1000", TimesTorch(0.5), sort, (1000,), f32),
    row("call/vectoradd f16 32^2", TimesTorch(1.25), add, (32, 32), f16),
    row("call/vectoradd f16 32^2, no out", TimesTorch(1.25), add, (32, 32), f16, allocates=True),
    row("call/bincount i64 64 bins 1000", TimesTorch(0.22), bincount, 1000, i64, 64),
    row("call/segment_reduce sum f32 [1000,16]", TimesTorch(0.85),
        segment_reduce, (1000, 16), f32, "sum", ragged_segments(16)),

    row("host/cumsum, fresh", TimesTorch(1.75), fresh, host.cumsum),
    row("host/sort, fresh", TimesTorch(1 / 1.6), fresh, host.sort),
    row("host/add, fresh", TimesTorch(1.75), fresh, host.add),
    row("host/bincount, fresh", TimesTorch(1), fresh, host.bincount),
    row("host/segment sum, fresh", TimesTorch(1), fresh, host.segment_sum),
    row("host/sum by ids, fresh", TimesTorch(1.25), fresh, host.sum_by_ids),
    row("host/cumsum, default device", TimesTorch(1.52), repeated, on_default_device(host.cumsum)),
    row("host/add, default device", TimesTorch(1.52), repeated, on_default_device(host.add)),
    row("host/cumsum, backward", TimesTorch(1.05), repeated, with_backward(host.cumsum)),
    row("host/segment sum, backward", TimesTorch(1.05), repeated, with_backward(host.segment_sum)),
    row("host/segment sum, backward, fresh", None, fresh, with_backward(host.segment_sum)),
    row("host/cumsum, accelerated", TimesTorch(1.89), repeated, accelerated(host.cumsum)),
    row("host/cumsum, accelerated, fresh", None, fresh, accelerated(host.cumsum)),
    row("host/bincount, accelerated", TimesTorch(1.15), repeated, accelerated(host.bincount)),
    row("host/segment sum, accelerated", TimesTorch(1.15), repeated, accelerated(host.segment_sum)),
    row("host/cumsum, compiled, fresh", None, fresh, host.compiled_cumsum),
]
# fmt: on
