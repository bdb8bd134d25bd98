"""For each primitive, builds the calls that a workload compares and the check of our result."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

import gpuprims
from benchmarks import cub, inputs
from benchmarks.inputs import Generator, Shape

Call = Callable[[], Any]


@dataclass
class Problem:
    ours: Call
    torch: Call
    is_right: Callable[[Any], bool]  # of what `ours` returns
    moved_bytes: int  # each input read once and each output written once
    prepare_cub: Callable[[], Iterable[Call]] | None = None  # a call for each version
    neighbours: Sequence["Problem"] = ()  # of other lengths; if there are any, each is timed once in this one's place
    around_ours: Callable[[], AbstractContextManager[Any]] = nullcontext
    around_torch: Callable[[], AbstractContextManager[Any]] = nullcontext
    other_peers: Mapping[str, Callable[[], Call]] = field(default_factory=dict)  # each prepares its call


def _close_to(exact: Tensor, scale: Tensor) -> Callable[[Tensor], bool]:
    """`exact` is in float64, and `scale` is the same operation on absolute values."""

    def is_right(result: Tensor) -> bool:
        if not result.is_floating_point():
            return result.equal(exact.to(result.dtype))
        tolerance = 8 * torch.finfo(result.dtype).eps * scale + 1e-9 * scale
        is_same = (result == exact.to(result.dtype)) | (result.isnan() & exact.isnan())
        return bool((is_same | ((result - exact).abs() <= tolerance)).all())

    return is_right


def _in_float64(function: Callable[..., Any], *tensors: Any, **options: Any) -> Any:
    """By our torch backend, whose ragged scan is quick on shapes where torch's own scans take seconds."""
    with gpuprims.use_backend("torch"):
        return function(*(x.double() if isinstance(x, Tensor) else x for x in tensors), **options)


def agrees(actual: Tensor, exact: Tensor) -> bool:
    """To a few roundings of the largest item. The tests hold the tight bounds."""
    if not actual.is_floating_point():
        return actual.equal(exact.to(actual.dtype))
    slack = max(8 * torch.finfo(actual.dtype).eps, 1e-9) * exact.nan_to_num(0, 0, 0).abs().max()
    is_same = (actual == exact.to(actual.dtype)) | (actual.isnan() & exact.isnan())
    return bool((is_same | ((actual - exact).abs() <= slack)).all())


def is_near(actual: Tensor, expected: Tensor, tolerance: float) -> bool:
    """To torch's own result, by the norm of the difference. Integers must be equal."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if not actual.is_floating_point():
        return actual.equal(expected)
    is_same = (actual == expected) | (actual.isnan() & expected.isnan())
    error = (actual - expected).masked_fill_(is_same, 0)
    return bool(error.double().norm() <= tolerance * expected.nan_to_num(0, 0, 0).double().norm())


def unchanged(call: Call, matches: Callable[[Any, Any], bool] | None = None, moved_bytes: int = 0) -> Problem:
    """Code written for torch, with and without accelerate(). `matches` takes those two results."""

    def is_right(actual: Any) -> bool:
        with gpuprims.use_backend("torch"), torch.autograd.set_multithreading_enabled(False):
            expected = call()
        if matches:
            return matches(actual, expected)
        return all(is_near(*pair, tolerance=1e-3) for pair in zip(actual, expected, strict=True))

    return Problem(call, call, is_right, moved_bytes, around_ours=gpuprims.accelerate)


def _with_backward(function: Callable[..., Any], upstream: Tensor, first: Tensor, *others: Tensor) -> Tensor:
    leaf = first.detach().requires_grad_()
    return torch.autograd.grad(tree_leaves(function(leaf, *others))[0], leaf, upstream.to(first.dtype))[0]


def of_functions(
    ours: Callable[..., Any], theirs: Callable[..., Any], *tensors: Tensor, backward: bool = False
) -> Problem:
    """Our result is checked against our torch backend's in float64."""
    results = tree_leaves(ours(*(x.to("meta") for x in tensors)))
    moved_bytes = sum(x.nbytes for x in (*tensors, *results)) * (1 + backward)
    if backward:
        upstream = inputs.normal(results[0].shape, tensors[0].dtype)
        ours, theirs = (functools.partial(_with_backward, function, upstream) for function in (ours, theirs))

    def is_right(actual: Any) -> bool:
        with gpuprims.use_backend("torch"):
            exact = ours(*(x.double() if x.is_floating_point() else x for x in tensors))
        return all(map(agrees, tree_leaves(actual), tree_leaves(exact)))

    return Problem(lambda: ours(*tensors), lambda: theirs(*tensors), is_right, moved_bytes)


def scan(
    shape: Shape,
    dtype: torch.dtype,
    dim: int = -1,
    name: str = "cumsum",
    result: torch.dtype | None = None,
    segments: Callable[[int], Tensor] | None = None,
    **options: bool,
) -> Problem:
    x = inputs.normal(shape, dtype)
    x = (x * 1e-4).exp() if name == "cumprod" else x
    offsets = segments(shape[dim]) if segments else None
    function, typed = getattr(gpuprims.scan, name), {"dtype": result} if result else {}
    ours = functools.partial(function, x, dim, offsets=offsets, **typed, **options)
    is_plain = name == "cumsum" and not options and not segments
    edges = x.new_zeros(1, dtype=torch.int64) if offsets is None else offsets

    def is_right(actual: Any) -> bool:
        exact = _in_float64(function, x, dim=dim, offsets=edges, **options)
        if name == "cummax":
            return actual.indices.equal(exact.indices) and actual.values.equal(exact.values.to(dtype))
        return _close_to(exact, _in_float64(function, x.double().abs(), dim=dim, offsets=edges, **options) + 1e-3)(
            actual
        )

    written = (result or (dtype if dtype.is_floating_point else torch.int64)).itemsize + 8 * (name == "cummax")
    has_peer = is_plain and len(shape) == 1 and written == dtype.itemsize > 2
    return Problem(
        ours,
        functools.partial(getattr(torch, name), x, dim, **typed),  # whole and forward: it has no other modes
        is_right,
        x.nbytes + x.numel() * written + (0 if offsets is None else offsets.nbytes),
        (lambda: cub.prepare("scan", x, torch.empty_like(x), x.numel(), T=dtype)) if has_peer else None,
    )


def recurrence(
    shape: Shape, dtype: torch.dtype, dim: int, slopes: Shape | float | None = None, backward: bool = False
) -> Problem:
    """torch has no recurrence, so its column shows a cumsum of the same shape."""
    b = inputs.normal(shape, dtype)
    a = slopes if isinstance(slopes, float) else (inputs.normal(slopes or shape, dtype) + 3).sigmoid()
    function, slope_bytes = gpuprims.scan.linear_recurrence, getattr(a, "nbytes", 0)
    theirs = functools.partial(torch.cumsum, b, dim)
    if not backward:
        is_right = _close_to(_in_float64(function, a, b, dim=dim), _in_float64(function, a, b.abs(), dim=dim))
        return Problem(lambda: function(a, b, dim), theirs, is_right, 2 * b.nbytes + slope_bytes)

    def gradients(a: Tensor, b: Tensor, upstream: Tensor) -> Tensor:
        leaves = (a.detach().requires_grad_(), b.detach().requires_grad_())
        return torch.autograd.grad(function(*leaves, dim), leaves, upstream)[0]

    upstream = inputs.normal(shape, dtype)
    is_right = _close_to(_in_float64(gradients, a, b, upstream), _in_float64(gradients, a, b.abs(), upstream.abs()))
    return Problem(lambda: gradients(a, b, upstream), theirs, is_right, 5 * b.nbytes + 3 * slope_bytes)


def sort_values(
    shape: Shape,
    dtype: torch.dtype,
    generate: Generator = inputs.normal,
    segments: Callable[[int], Tensor] | None = None,
) -> Problem:
    x = generate(shape, dtype)
    if segments is None:
        ours, theirs = (lambda: gpuprims.sort.sort_values(x)), (lambda: x.sort().values)
        peer = (lambda: cub.prepare("sort", x, torch.empty_like(x), x.numel(), T=dtype)) if len(shape) == 1 else None
        return Problem(ours, theirs, theirs().equal, 2 * x.nbytes, peer)
    offsets = segments(shape[0])
    ids = torch.repeat_interleave(offsets.diff())

    def sort_twice() -> Tensor:
        values, order = x.sort()
        return values[ids[order].argsort(stable=True)]

    ours = functools.partial(gpuprims.sort.sort_values, x, offsets=offsets)
    return Problem(ours, sort_twice, sort_twice().equal, 2 * x.nbytes + offsets.nbytes)


def _all_equal(expected: Iterable[Tensor]) -> Callable[[Iterable[Tensor]], bool]:
    return lambda result: all(map(torch.equal, result, expected))


def sort(
    shape: Shape, dtype: torch.dtype, generate: Generator = inputs.normal, descending: bool = False, dim: int = -1
) -> Problem:
    x = generate(shape, dtype)
    ours, theirs = (
        functools.partial(function, x, dim=dim, descending=descending, stable=True)
        for function in (gpuprims.sort.sort, torch.sort)
    )
    return Problem(ours, theirs, _all_equal(theirs()), 2 * x.nbytes + 8 * x.numel())


def sort_by_key(
    size: int, dtype: torch.dtype, value_dtype: torch.dtype, generate: Generator = inputs.normal
) -> Problem:
    keys, values = generate((size,), dtype), inputs.random_bits((size,), value_dtype)

    def theirs() -> tuple[Tensor, Tensor]:
        sorted_keys, order = keys.sort(stable=True)
        return sorted_keys, values[order]

    def prepare_cub() -> Iterable[Call]:
        outputs = torch.empty_like(keys), torch.empty_like(values)
        return cub.prepare("sort_pairs", keys, values, *outputs, size, T=dtype, V=value_dtype)

    ours = functools.partial(gpuprims.sort.sort_by_key, keys, values)
    return Problem(ours, theirs, _all_equal(theirs()), 2 * (keys.nbytes + values.nbytes), prepare_cub)


def lexsort(size: int, dtypes: Sequence[torch.dtype], generate: Generator) -> Problem:
    """torch's column is a chain of stable sorts."""
    keys = [generate((size,), dtype) for dtype in dtypes]

    def chain() -> Tensor:
        order = keys[0].argsort(stable=True)
        for key in keys[1:]:
            order = order[key[order].argsort(stable=True)]
        return order

    moved_bytes = sum(key.nbytes for key in keys) + 8 * size
    return Problem(lambda: gpuprims.sort.lexsort(keys), chain, chain().equal, moved_bytes)


def group_by(size: int, groups: int, generate: Generator | None = None) -> Problem:
    ids = (generate or inputs.below(groups))((size,), torch.int64)

    def theirs() -> tuple[Tensor, Tensor]:
        return ids.argsort(stable=True), ids.bincount(minlength=groups).cumsum(0)

    is_right = _all_equal(theirs())
    ours = functools.partial(gpuprims.sort.group_by, ids, groups)
    return Problem(ours, theirs, lambda result: is_right((result[0], result[1][1:])), 2 * ids.nbytes + 8 * groups)


def add(shape: Shape, dtype: torch.dtype, layout: str = "dense", allocates: bool = False) -> Problem:
    a, b = inputs.normal(shape, dtype), inputs.normal(shape[-1:] if layout == "bias" else shape, dtype)
    if layout == "misaligned":
        a, b = a.view(-1)[1:-2], b.view(-1)[3:]
    if layout == "transposed":
        b = b.mT.contiguous().mT
    expected = a + b
    out = None if allocates else torch.empty_like(expected)
    has_peer = layout in ("dense", "misaligned")
    return Problem(
        lambda: gpuprims.vectoradd.add(a, b, out=out),
        (lambda: torch.add(a, b)) if allocates else (lambda: torch.add(a, b, out=out)),
        expected.equal,
        a.nbytes + b.nbytes + expected.nbytes,
        (lambda: cub.prepare("add", a, b, torch.empty_like(a), a.numel(), T=dtype)) if has_peer else None,
    )


def add_n(shape: Shape, dtype: torch.dtype, count: int) -> Problem:
    tensors = [inputs.normal(shape, dtype) for _ in range(count)]
    return Problem(
        lambda: gpuprims.vectoradd.add_n(tensors),
        lambda: functools.reduce(torch.add, tensors),
        functools.reduce(torch.add, [tensor.float() for tensor in tensors]).to(dtype).equal,
        (count + 1) * tensors[0].nbytes,
    )


def bincount(
    size: int,
    dtype: torch.dtype,
    bins: int,
    generate: Generator | None = None,
    weight_dtype: torch.dtype | None = None,
    gives_length: bool = True,
) -> Problem:
    x = (generate or inputs.below(bins))((size,), dtype)
    weights = None if weight_dtype is None else inputs.normal((size,), weight_dtype)
    length, minlength = (bins, bins) if gives_length else (None, 0)
    ours, theirs = (
        (lambda: gpuprims.bincount.bincount(x, weights, length=length)),
        (lambda: x.bincount(weights, minlength)),
    )
    if weights is None:
        counts = torch.empty(bins, dtype=torch.int32, device="cuda")
        # CUB keeps a copy of the bins for each block, and overflows its own index when they are many.
        peer = (lambda: cub.prepare("histogram", x, counts, bins, size, T=dtype)) if bins < 2**16 else None
        return Problem(ours, theirs, theirs().equal, x.nbytes + 8 * bins, peer)
    is_right = _close_to(
        *(w.new_zeros(bins).index_add_(0, x.long(), w) for w in (weights.double(), weights.double().abs()))
    )
    return Problem(ours, theirs, is_right, x.nbytes + weights.nbytes + bins * weights.itemsize)


def bincount_with_backward(size: int, dtype: torch.dtype, bins: int, weight_dtype: torch.dtype) -> Problem:
    """torch's bincount has no gradient, so its column is `index_add`."""
    return of_functions(
        lambda weights, x: gpuprims.bincount.bincount(x, weights, length=bins),
        lambda weights, x: weights.new_zeros(bins).index_add(0, x, weights),
        inputs.normal((size,), weight_dtype),
        inputs.below(bins)((size,), dtype),
        backward=True,
    )


def segment_reduce(
    shape: Shape, dtype: torch.dtype, reduce: str, segments: Callable[[int], Tensor], backward: bool = False
) -> Problem:
    x, offsets = inputs.normal(shape, dtype), segments(shape[0])
    lengths = offsets.diff().view(-1, *[1] * (x.dim() - 1))
    ids = torch.repeat_interleave(lengths.view(-1)).view_as(x[(slice(None), *[slice(1)] * (x.dim() - 1))]).expand(shape)

    def exactly(items: Tensor) -> Tensor:
        totals = items.new_full((len(lengths), *shape[1:]), {"max": -torch.inf, "prod": 1}.get(reduce, 0))
        totals = totals.scatter_reduce(0, ids, items, {"max": "amax", "mean": "sum"}.get(reduce, reduce))
        return totals / lengths if reduce == "mean" else totals

    wide = x.double().requires_grad_(backward)
    exact = exactly(wide)
    functions = (gpuprims.segment_reduce.segment_reduce, torch.segment_reduce)
    ours, theirs = (functools.partial(function, x, reduce, offsets=offsets) for function in functions)
    moved_bytes = x.nbytes + offsets.nbytes + exact.numel() * x.itemsize
    if backward:
        x.requires_grad_()
        upstream = inputs.normal(exact.shape, dtype)
        (gradient,) = torch.autograd.grad(exact, wide, upstream.double())
        return Problem(
            lambda: torch.autograd.grad(ours(), x, upstream)[0],
            lambda: torch.autograd.grad(theirs(), x, upstream)[0],
            _close_to(gradient, gradient.abs() + 1e-30),
            moved_bytes * (3 if reduce in ("max", "prod") else 2),
        )

    def prepare_cub() -> Iterable[Call]:
        return cub.prepare("segmented_sum", x, torch.empty_like(exact, dtype=dtype), offsets, len(lengths), T=dtype)

    has_peer = len(shape) == 1 and reduce == "sum" and dtype.itemsize > 2
    return Problem(ours, theirs, _close_to(exact, exactly(wide.abs())), moved_bytes, prepare_cub if has_peer else None)


def segment_softmax(shape: Shape, dtype: torch.dtype, segments: Callable[[int], Tensor]) -> Problem:
    """torch's column is the usual composition of scatters and gathers."""
    x, offsets = inputs.normal(shape, dtype), segments(shape[0])
    ids = torch.repeat_interleave(offsets.diff())

    def composed(items: Tensor) -> Tensor:
        blank = items.new_zeros(len(offsets) - 1, *shape[1:])
        slots = ids.view(-1, *[1] * (len(shape) - 1)).expand(shape)
        powers = (items - blank.scatter_reduce(0, slots, items, "amax", include_self=False)[ids]).exp()
        return powers / blank.index_add(0, ids, powers)[ids]

    exact = composed(x.double())
    ours = functools.partial(gpuprims.segment_reduce.segment_softmax, x, offsets=offsets)
    return Problem(ours, lambda: composed(x), _close_to(exact, 2 * exact + 1e-4), 2 * x.nbytes + offsets.nbytes)


def index_add(shape: Shape, dtype: torch.dtype, segments: int, generate: Generator | None = None) -> Problem:
    x, ids = inputs.normal(shape, dtype), (generate or inputs.below(segments))(shape[:1], torch.int64)

    def theirs(items: Tensor) -> Tensor:
        return items.new_zeros(segments, *shape[1:]).index_add_(0, ids, items)

    ours = functools.partial(gpuprims.segment_reduce.segment_reduce, x, "sum", indices=ids, num_segments=segments)
    exact, slots = theirs(x.double()), ids.view(-1, *[1] * (len(shape) - 1)).expand(shape)
    return Problem(
        ours,
        lambda: theirs(x),
        _close_to(exact, theirs(x.double().abs())),
        x.nbytes + ids.nbytes + exact.numel() * x.itemsize,
        other_peers={"scatter_add": lambda: lambda: x.new_zeros(segments, *shape[1:]).scatter_add_(0, slots, x)},
    )
