"""Compiles kernels for an architecture with no GPU. Run in a process where Triton does not interpret."""

from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

import gpuprims
from gpuprims import bincount, scan, segment_reduce, sort, vectoradd
from gpuprims.runtime import operation, registry
from gpuprims.runtime.architecture import ARCHITECTURES, describe_gpu


def ones(*shape, dtype):
    return torch.ones(shape, dtype=dtype)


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


OFFSETS = torch.tensor([0, 1])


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
    "sort.cuda.short_rows": sort_calls(30),
    "sort.cuda.block_rows": sort_calls(2000),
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


def compile_triton(gpu, compiled):
    """A stand-in for JITFunction.run that specialises the arguments as it does, and stops before the launch."""
    target = GPUTarget("cuda", gpu.capability, 32)
    backend = make_backend(target)

    def run(self, *args, grid, warmup, **kwargs):
        binder = create_function_from_signature(self.signature, self.params, backend)
        options, signature, constants, attributes = self._pack_args(backend, kwargs, *binder(*args, **kwargs))
        kernel = triton.compile(ASTSource(self, signature, constants, attributes), target, options.__dict__)
        assert kernel.metadata.shared <= gpu.shared_bytes
        compiled.append(kernel)

    return mock.patch.object(JITFunction, "run", run)


def compile_call(call, key, backend):
    """Compile the kernel that `call` would take on architecture `key`, and return its name."""
    gpu = describe_gpu(*ARCHITECTURES[key], multiprocessors=100)
    choices = []

    def choose(primitive, case, preferred):
        with mock.patch.object(registry, "find_target", return_value=gpu):
            choice, launch = registry.choose(primitive, case, backend)
        choices.append(choice)
        return choice, launch

    compiled = []
    # A preference of its own keeps these plans apart from every other.
    with (
        mock.patch.object(operation, "choose", choose),
        mock.patch.object(operation.preference, "backend", object()),
        compile_triton(gpu, compiled),
    ):
        if backend == "cuda":
            gpuprims.explain(call)  # preparing a CUDA kernel builds it
        else:
            call()
            assert compiled
    return choices[0].kernel


def main(kernels, key):
    for kernel in kernels:
        print(*{compile_call(call, key, kernel.split(".")[1]) for call in CALLS[kernel]})
