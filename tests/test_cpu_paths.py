"""The torch backend's paths for plain CPU tensors give the results of its general ones."""

import itertools
from contextlib import nullcontext
from functools import partial
from unittest import mock

import pytest
import torch
from support import assert_equal, assert_same_bits, assert_within, inf, nan
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import gpuprims
from benchmarks import cpu
from gpuprims import bincount, compact, scan, select, sort
from gpuprims.runtime.dispatch import modes
from gpuprims.scan import cpu_gradient
from gpuprims.segment_reduce import prepare_segments, scatter, segment_expand, segment_reduce, segment_softmax
from gpuprims.vectoradd.copying import gather_bits

FLOATS = [torch.float32, torch.bfloat16, torch.float16]
DTYPES = [*FLOATS, torch.int64, torch.uint16, torch.bool]
BITS = {2: torch.int16, 4: torch.int32}


@pytest.fixture(autouse=True)
def _torch_backend():
    with gpuprims.use_backend("torch"):
        yield


def check(function, *arguments, same=assert_same_bits, **keywords):
    quick = function(*arguments, **keywords)
    with mock.patch.object(modes, "is_eager", return_value=False):  # which `can_read` asks
        general = function(*arguments, **keywords)
    for pair in zip(tree_leaves(quick), tree_leaves(general), strict=True):
        same(*pair)


def hard_rows(dtype, length=24):
    """Rows of ties, of zeros of both signs, of NaNs with payloads and signs, of one value, and of distinct ones."""
    if not dtype.is_floating_point:
        ties = torch.randint(-2, 3, (3, length))
        rows = torch.cat([ties, torch.zeros_like(ties[:1]), torch.randperm(length)[None]])
        return rows.byte().view(dtype) if dtype == torch.bool else rows.to(dtype)
    pool = torch.tensor([0.0, -0.0, 1, -1, inf, -inf, nan, -nan, nan], dtype=dtype)
    pool.view(BITS[dtype.itemsize])[-1] += 1
    ranges = [(0, 2), (0, 4), (0, 6), (0, 9), (5, 9), (6, 9), (2, 3)]
    return torch.stack([*(pool[torch.randint(*each, (length,))] for each in ranges), torch.randperm(length).to(dtype)])


def with_gradient(function):
    def both(x, *arguments, **keywords):
        leaf = x.detach().requires_grad_()
        result = tree_leaves(function(leaf, *arguments, **keywords))[0]
        return result, torch.autograd.grad(result, leaf, torch.arange(result.numel()).view(result.shape) % 5 - 2.0)

    return both


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_sorts_and_selections(dtype):
    rows = hard_rows(dtype)
    for x, dim in [(rows, 1), (rows.t(), 0), (rows[2], 0), (rows[-1], 0)]:
        for descending in (False, True):
            check(sort.sort, x, dim, descending)
            for k in (1, 5, 12):
                check(select.topk, x, k, dim, descending)
        for k in (1, 10, 24):
            check(select.kthvalue, x, k, dim)
        check(select.median, x, dim, same=assert_equal)  # the general path may rewrite a NaN's payload
        if dtype.is_floating_point:
            check(with_gradient(select.quantile), x, torch.tensor([0.3, 1]), dim, same=assert_equal)


def test_the_median_of_long_rows_of_ties_is_the_stable_sorts():
    check(select.median, torch.randint(3, (4, 5000)).float(), 1)


def test_the_median_of_an_expanded_row_reads_only_its_own_item():
    storage = torch.tensor([5, 4, 3, 2, nan])
    assert select.median(storage[:1].expand(5), 0).indices == 2


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_compactions(dtype):
    rows = hard_rows(dtype)
    mask = torch.randint(3, (24,), dtype=torch.uint8).view(torch.bool)
    for size in (None, 0, 3, 300):
        check(compact.nonzero, rows, size=size)
        check(compact.compress, rows, mask, 1, size=size, fill_value=1)
        for function, x in itertools.product((compact.unique, compact.unique_consecutive), (rows, rows[:0])):
            check(function, x, return_counts=True, size=size, fill_value=1)
            check(function, x, return_inverse=True, return_index=True, size=size)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int64, torch.uint16], ids=str)
def test_bincount(dtype):
    ids, weights = torch.randint(-2, 9, (200,)).to(dtype), torch.randn(200) * 10 ** torch.randint(8, (200,))
    for x, length in itertools.product((ids, (ids.long() % 5).to(dtype)), (0, 4, 5, 300)):
        check(bincount.bincount, x, length=length)
        check(bincount.bincount, x, weights, length=length)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_histogram_of_items_on_and_beside_the_edges(dtype):
    even = torch.linspace(-0.3, 0.7, 38).tolist()
    for edges in (even, [0, 0, 0.1, 0.1, 5, 5], [1, 1], [-inf, 0, inf], [-3e38, 1, 3e38], [0, 1e-44, 2e-44]):
        edges = torch.tensor(edges, dtype=dtype)
        beside = [edges.nextafter(edges.new_tensor(limit)) for limit in (-inf, inf)]
        items = torch.cat([edges, *beside, torch.tensor([nan, inf, -inf, -0.0]), torch.randn(50)])
        check(bincount.histogram, items, edges, weights=torch.rand(len(items)))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_scans(dtype):
    rows = hard_rows(dtype)
    check(scan.cummax, rows, 1, same=assert_equal)
    for x, function in itertools.product((rows, torch.randn(2, 999).mul(0.1).exp().to(dtype)), ("cumsum", "cumprod")):
        assert_equal(getattr(scan, function)(x, 1), getattr(x.double(), function)(1).to(dtype))


def assert_nearly_equal(actual, expected):
    """Both paths work in float64, so they differ by one last rounding, or by a sum's cancellation."""
    rtol = max(torch.finfo(actual.dtype).eps, 1e-10)
    torch.testing.assert_close(actual, expected, rtol=rtol, atol=0, equal_nan=True)


def backward_calls(function, x):
    result = tree_leaves(function(x.requires_grad_()))[0]
    with gpuprims.record_calls() as calls:
        result.sum().backward()
    return [call.name for call in calls]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("block", [7, 1000])
def test_gradients_of_scans(dtype, block, monkeypatch):
    monkeypatch.setattr(cpu_gradient, "BLOCK_ITEMS", block)
    x = torch.randn(5, 9, 3).to(dtype)
    for (items, dim), reverse in itertools.product([(x, 0), (x, 1), (x, -1), (x.flatten(), 0)], (False, True)):
        check(with_gradient(scan.cummax), items.round(), dim, reverse=reverse)
        check(with_gradient(scan.cumprod), items, dim, reverse=reverse, exclusive=dim == 1, same=assert_nearly_equal)
    assert backward_calls(scan.cumprod, x) == backward_calls(scan.cummin, x) == []


@pytest.mark.parametrize("special", [0.0, inf, nan, 1e-38, 1e38])
def test_the_gradient_of_extreme_products_takes_no_division(special):
    x = torch.tensor([2, *[special] * 9, 3, 1 / (special or 1)])
    check(with_gradient(scan.cumprod), x, 0, same=assert_equal)
    assert "linear_recurrence" in backward_calls(scan.cumprod, x)


def test_a_tiny_upstream_value_outlasts_a_small_product():
    x = torch.tensor([1e-100, 1], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.grad(scan.cumprod(x), x, x.new_tensor([0, 1e-250]))[0][0] == 1e-250


def test_a_winner_sums_its_gradient_in_float64():
    x, upstream = torch.arange(1001.0).flip(0).requires_grad_(), torch.cat([torch.tensor([2.0**24]), torch.ones(1000)])
    assert torch.autograd.grad(scan.cummax(x).values, x, upstream)[0][0] == 2**24 + 1000


@pytest.mark.parametrize("lengths", [[3, 0, 2], [2**30, 2**30 - 1], [2**30, 2**30], [3, -1, 2]], ids=str)
def test_lengths_to_offsets(lengths):
    for dtype in (torch.int32, torch.int64):
        check(scan.operations.lengths_to_offsets.call, lengths=torch.tensor(lengths), dim=0, dtype=dtype, checks=False)


@pytest.mark.parametrize("special", [0.0, inf, nan, 1e300])
@pytest.mark.parametrize("offsets", [None, torch.tensor([2, 2, 9, 30])], ids=["whole", "segments"])
def test_recurrences(special, offsets):
    for length, reverse in [(31, False), (32, True)]:
        a, b = torch.randn(2, 2, length, dtype=torch.float64)
        a[0, 5:8] = special
        recur = partial(scan.linear_recurrence, a, initial=b[:, 0], reverse=reverse, offsets=offsets)
        check(with_gradient(recur), b, same=assert_equal)


def ways(length):
    ids, offsets = torch.randint(5, (length,)), torch.tensor([0, 0, 7, 8, length, length])
    inner = torch.tensor([2, 2, 7, 8, 9, length - 3], dtype=torch.int32)
    return [{"offsets": offsets}, {"offsets": inner}, {"indices": ids}, {"indices": ids - 1, "ignore_index": -1}]


@pytest.mark.parametrize("width", [1, 3, 16])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_segments(dtype, width, monkeypatch):
    monkeypatch.setattr(scatter, "CACHED_ITEMS", 16)
    monkeypatch.setattr(scatter, "MAX_WIDENED_ITEMS", 16)
    hard = hard_rows(dtype, 4 * width).view(-1, width)
    for x, way in itertools.product((hard, torch.randn(hard.shape).mul(4).exp().to(dtype)), ways(len(hard))):
        for reduce in ("sum", "mean", "max", "logsumexp"):
            check(with_gradient(segment_reduce), x, reduce, **way, same=assert_equal)
        check(segment_reduce, x, "min", **way, initial=0.5, same=assert_equal)
        check(with_gradient(segment_softmax), x, **way, same=assert_equal)
        check(with_gradient(segment_expand), x[:5], **way, same=assert_equal)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_expanded_numbers_keep_their_bits(dtype):
    values = hard_rows(dtype).flatten()
    lengths = torch.randint(3, values.shape)
    places = torch.repeat_interleave(lengths)
    assert_same_bits(segment_expand(values, lengths=lengths), gather_bits(values, 0, places))


@pytest.mark.parametrize("special", [-2.0, inf])
def test_the_gradient_of_a_max_counts_its_own_ties(special):
    def gradient(x, upstream, **way):
        leaf = x.detach().requires_grad_()
        return torch.autograd.grad(segment_reduce(leaf, "max", axis=1, initial=0, **way), leaf, upstream)

    x, upstream = torch.randint(-2, 3, (2, 12, 3)).float(), torch.randn(2, 5, 3).index_fill(1, torch.tensor(1), special)
    for way in ways(12):
        check(gradient, x, upstream, **way, **({"num_segments": 5} if "indices" in way else {}))
    assert backward_calls(partial(segment_reduce, reduce="max", offsets=torch.tensor([0, 2])), x) == []


@pytest.mark.parametrize("watched", ["forward", "backward"])
def test_a_checkpointed_max_with_a_mode_in_only_one_pass(watched):
    def mode(step):
        return FlopCounterMode(display=False) if step == watched else nullcontext()

    x, offsets = torch.tensor([1.0, 1, 2, 3, 3], requires_grad=True), torch.tensor([0, 2, 5])
    with mode("forward"):
        squares = checkpoint(lambda x: segment_reduce(x, "max", offsets=offsets).square(), x, use_reentrant=False)
    with mode("backward"):
        squares.sum().backward()
    assert x.grad.tolist() == [1, 1, 0, 3, 3]


def test_long_sums_stay_wide():
    x, offsets = torch.cat([torch.tensor([2.0**24]), torch.ones(1000)]), torch.tensor([0, 1001])
    assert segment_reduce(x, "sum", offsets=offsets) == 2**24 + 1000
    assert bincount.bincount(torch.zeros(1001, dtype=torch.int64), x) == 2**24 + 1000
    assert segment_reduce(x, "sum", offsets=offsets, gather=torch.arange(1001)) >= 2**24 + 1000 - 64  # one chunk


@pytest.mark.parametrize("rows", [9, 400])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
def test_gathered_sums(dtype, rows):
    """embedding_bag adds chunks in float32, so only sums that are exact there have the general path's bits."""
    table, gather = torch.randint(-4, 5, (32, rows)).to(dtype).t(), torch.randint(rows, (300,))
    table[0, :3] = torch.tensor([inf, -inf, nan])
    nothing = [{"offsets": torch.tensor([4, 4, 4])}, {"offsets": torch.tensor([0, 64, 129, 257])}]
    for way, weights in itertools.product(ways(300) + nothing, (None, torch.randint(-2, 3, (300,)).to(dtype))):
        check(with_gradient(segment_reduce), table, "sum", **way, gather=gather, weights=weights, same=assert_equal)
        check(segment_reduce, table, "mean", **way, gather=gather, weights=weights, fill_value=7, same=assert_equal)

    table, ids = torch.randn(rows, 32).to(dtype), torch.randint(2, (300,))
    sums = segment_reduce(table, "sum", indices=ids, gather=gather)
    items = table[gather].double()
    assert_within(sums, *(items.new_zeros(2, 32).index_add(0, ids, each) for each in (items, items.abs())))
    assert_same_bits(segment_reduce(table, "sum", segments=prepare_segments(indices=ids, gather=gather)), sums)


@pytest.mark.parametrize("offsets", [[0, 9, 3, 10], [-(2**40), 3], [0, 2**40], [2**62, -(2**62) - 9, 4]], ids=str)
@pytest.mark.parametrize("gather", [None, torch.arange(10)], ids=["in place", "gathered"])
def test_malformed_offsets_never_reach_torchs_kernels(offsets, gather):
    reduce = partial(segment_reduce, torch.randn(10), "sum", offsets=torch.tensor(offsets), gather=gather)
    with pytest.raises(RuntimeError, match="offsets must not decrease"):
        reduce()
    check(reduce, unsafe=True)


def test_the_benchmark_runs(capsys, monkeypatch):
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    monkeypatch.setattr(cpu, "cpu_time", lambda function, tensors: 1)
    assert cpu.main(["--items", "1000"]) == 0
    names = [line.split("float32")[0].strip() for line in capsys.readouterr().out.splitlines()[1:]]
    assert names == [case.name for case in cpu.cases(1000, torch.float32)]


def test_a_rank_avoids_torchs_quadratic_selection():
    """torch's kthvalue takes seconds on these, and minutes on ten times as many."""
    x = torch.arange(1e5).roll(1)
    with torch.profiler.profile() as profile:
        assert select.kthvalue(x, 50_000).values == select.median(x) == 49_999
    assert {event.name for event in profile.events()} & {"aten::kthvalue", "aten::topk"} == {"aten::topk"}


def test_a_weighted_max_keeps_the_tangent_of_an_upstream_zero():
    data, graph = (
        torch.tensor([1.0, 2], requires_grad=True),
        {"offsets": torch.tensor([0, 2]), "gather": torch.arange(2)},
    )
    result = segment_reduce(data, "max", weights=torch.tensor([1.0, 3]), **graph)
    with forward_ad.dual_level():
        (gradient,) = torch.autograd.grad(result, data, forward_ad.make_dual(torch.zeros(1), torch.ones(1)))
        assert_equal(forward_ad.unpack_dual(gradient).tangent, [0, 3])


def test_narrow_gathered_rows_are_summed_in_float64():
    data, graph = torch.tensor([1e8, 1, -1e8]), {"offsets": torch.tensor([0, 3]), "gather": torch.arange(3)}
    assert segment_reduce(data, "sum", **graph) == 1
