"""Calls that reach each kernel, to compile for a GPU that is not here. Run where Triton does not interpret."""

import torch
from dry_run import without_a_gpu

import gpuprims
from gpuprims import bincount, scan, segment_reduce, sort, vectoradd
from gpuprims.runtime.architecture import MODELS, describe_gpu

BLOCK_REGISTERS = 65536  # on every architecture


def ones(*shape, dtype):
    return torch.ones(shape, dtype=dtype, device="meta")


def add_calls(crossed):
    def pair(dtype):
        return ones(64, 64, dtype=dtype), ones(64, 64, dtype=dtype).t() if crossed else ones(64, dtype=dtype)

    return [
        lambda: vectoradd.add(*pair(torch.uint8)),
        lambda: vectoradd.add_n([*pair(torch.float64)[:1] * 2, pair(torch.float64)[1].expand(64, 64)]),
    ]


def bincount_calls(length, weights=(None, None)):
    def call(dtype, weight_dtype):
        return bincount.bincount(
            ones(9999, dtype=dtype), weight_dtype and ones(9999, dtype=weight_dtype), length=length
        )

    return [lambda: call(torch.uint8, weights[0]), lambda: call(torch.int64, weights[1])]


OFFSETS = ones(2, dtype=torch.int64)


def scan_calls(*shape):
    """Every operator, along dim 0."""
    wide = ones(*shape, dtype=torch.float64)
    return [
        lambda: scan.cumsum(ones(*shape, dtype=torch.bool), 0, dtype=torch.int8),
        lambda: scan.cumprod(wide, 0, exclusive=True, reverse=True, offsets=OFFSETS),
        lambda: scan.logcumsumexp(wide.bfloat16(), 0),
        lambda: scan.cummax(wide, 0),
        lambda: scan.lengths_to_offsets(wide.int(), 0),
        lambda: scan.linear_recurrence(wide, wide.half(), 0, initial=1),
    ]


def pointwise_call(formula, dtype, result):
    x = ones(9, dtype=dtype)
    return lambda: scan.operations.pointwise.call((x, x, x if formula == "share" else None), (formula, 0, result))


POINTWISE = [
    pointwise_call("plain", torch.bfloat16, torch.bfloat16),
    pointwise_call("product", torch.float64, torch.bfloat16),
    pointwise_call("decay", torch.float32, torch.float64),
    pointwise_call("share", torch.float64, torch.float64),
]


def sort_calls(length, offsets=None):
    wide = ones(length, 2, dtype=torch.float64)
    return [
        lambda: sort.sort_values(ones(2, length, dtype=torch.uint8), offsets=offsets),
        lambda: sort.sort_by_key(wide, wide, 0, descending=True, offsets=offsets),
    ]


def group_calls(groups):
    return [
        lambda: sort.group_by(ones(9, dtype=torch.uint8), groups, index_dtype=torch.int32),
        lambda: sort.group_by(ones(10**6, dtype=torch.int64), groups),
    ]


REDUCTIONS = [
    lambda: segment_reduce.segment_reduce(ones(9999, dtype=torch.int8), "max", offsets=OFFSETS),
    lambda: segment_reduce.segment_reduce(ones(9999, 64, dtype=torch.float64), "prod", offsets=OFFSETS),
    lambda: segment_reduce.segment_reduce(
        ones(2, 9999, 3, dtype=torch.float16), "argmin", indices=ones(9999, dtype=torch.int32), axis=1, num_segments=2
    ),
]
COMPOSITE_REDUCTIONS = [
    lambda: segment_reduce.operations.reduce_with_weight.call(
        (ones(9, dtype=torch.float16), None, OFFSETS, None, None), ("logsumexp", 0, False, None, False)
    ),
    lambda: segment_reduce.segment_reduce(ones(9, dtype=torch.bfloat16).requires_grad_(), "prod", offsets=OFFSETS),
    lambda: segment_reduce.segment_reduce(ones(9, 3, dtype=torch.int64), "argmin", offsets=OFFSETS),
]


def spread_call(formula, dtype, inner):
    values, items = ones(2, 1, inner, dtype=dtype), ones(2, 9, inner, dtype=dtype)
    centre, divisor = {"wins": (values, values), "others": (values.double(), None)}.get(formula, (None, None))
    return lambda: segment_reduce.operations.spread.call(
        (values, centre, divisor, None if centre is None else items, None, OFFSETS, None), (formula, 1, 9)
    )


SPREADS = [
    spread_call("copy", torch.bool, 1),
    spread_call("mean", torch.float16, 3),
    spread_call("wins", torch.float64, 64),
    spread_call("others", torch.bfloat16, 8),
]

# Each kernel at its narrowest and its widest type.
CALLS = {
    "vectoradd.cuda.strided": add_calls(crossed=False),
    "vectoradd.cuda.transposed": add_calls(crossed=True),
    "vectoradd.triton.tiled": [*add_calls(crossed=True), lambda: vectoradd.add(ones(9, dtype=torch.bool), True)],
    "scan.cuda.rows": scan_calls(99_999),
    "scan.cuda.columns": scan_calls(9999, 3),
    "scan.cuda.lines": scan_calls(9, 256),
    "scan.triton.boxes": [*scan_calls(99_999), lambda: scan.cummin(ones(999, 64, dtype=torch.bool), 0)],
    "scan.cuda.pointwise": POINTWISE,
    "scan.triton.pointwise": POINTWISE,
    "sort.cuda.short_rows": sort_calls(30),
    "sort.cuda.block_rows": sort_calls(4000),
    "sort.cuda.long_rows": [*sort_calls(99_999), lambda: sort.sort(ones(2**21, dtype=torch.int64))],
    "sort.cuda.segments": sort_calls(2**20, OFFSETS),
    "sort.cuda.counting": [
        lambda: sort.sort_values(ones(2**21, dtype=torch.bool)),
        lambda: sort.sort_values(ones(2**21, dtype=torch.float16)),
    ],
    "sort.cuda.few_groups": [*group_calls(1024), group_calls(256)[0]],
    "sort.cuda.many_groups": group_calls(1025)[:1],
    "sort.triton.rows": [*sort_calls(30, OFFSETS), lambda: sort.sort(ones(30, dtype=torch.int32))],
    "sort.triton.groups": group_calls(1024),
    "bincount.cuda.on_chip": [*bincount_calls(9), *bincount_calls(9, (torch.bool, torch.float64))],
    "bincount.cuda.in_memory": bincount_calls(10**6),
    "bincount.cuda.runs": [
        lambda: bincount.bincount(ones(9, dtype=torch.int8), ones(9, dtype=torch.float16), length=10**7)
    ],
    "bincount.cuda.bands": [
        lambda: bincount.bincount(ones(9, 2, dtype=torch.uint8), length=9, dim=0),
        lambda: bincount.bincount(ones(9, 2, dtype=torch.int32), ones(9, 2, dtype=torch.float16), length=9, dim=0),
        bincount_calls(2**31, (None, torch.float64))[1],
    ],
    "bincount.triton.counts": bincount_calls(9999),
    "bincount.triton.weighted": bincount_calls(9, (torch.bool, torch.float64)),
    "segment_reduce.cuda.merge_path": REDUCTIONS,
    "segment_reduce.cuda.direct": [
        *COMPOSITE_REDUCTIONS[:2],
        lambda: segment_reduce.segment_reduce(ones(9, 2**16, dtype=torch.int8), "argmax", offsets=OFFSETS),
    ],
    "segment_reduce.cuda.spread": SPREADS,
    "segment_reduce.triton.levels": [*REDUCTIONS[:2], *COMPOSITE_REDUCTIONS],
    "segment_reduce.triton.spread": SPREADS,
}


def main(kernels, model):
    """Prints the kernel that each call takes, once all that it launches has compiled and is found to fit."""
    gpu = describe_gpu(*MODELS[model], multiprocessors=100)
    with without_a_gpu(gpu) as launches:
        for kernel in kernels:
            with gpuprims.use_backend(kernel.split(".")[1]):
                for call in CALLS[kernel]:
                    launches.clear()
                    call()
                    assert launches
                    for launch in launches:
                        assert launch.shared_bytes <= gpu.shared_bytes, launch
                        assert launch.threads * launch.registers <= BLOCK_REGISTERS, launch
                    print(gpuprims.explain(call).kernel)
