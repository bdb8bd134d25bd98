"""Each rank runs all of these, under test_distributed.py. The oracle is the same call on whole tensors."""

import datetime
import functools
import inspect
import itertools
import os

import numpy
import pytest
import torch
import torch.distributed as dist
from support import assert_same_bits, inf, nan, random
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import gpuprims
from benchmarks.shared_gpu import send_through_host
from benchmarks.traffic import Traffic
from gpuprims import bincount, compact, scan, segment_reduce, select, sort, vectoradd

DEVICE, TRANSPORT, WORLD = os.environ["TEST_DEVICE"], os.environ["TEST_TRANSPORT"], int(os.environ["WORLD_SIZE"])
LINES = [[0, 1], [0, 1, 2], [0, 1, 2, 3]] if WORLD == 4 else [[0]]
GRID = [[0, 1], [2, 3]] if WORLD == 4 else [[0]]
S0, S1, R = Shard(0), Shard(1), Replicate()


@pytest.fixture(scope="module")
def meshes():
    if DEVICE == "cuda":
        torch.cuda.set_device(0)
    if DEVICE == "cuda" and TRANSPORT == "gloo":
        send_through_host()
    store, rank = os.environ.get("TEST_STORE"), int(os.environ["RANK"])
    dist.init_process_group(TRANSPORT, store, datetime.timedelta(minutes=10), WORLD, rank)
    yield {str(ranks): DeviceMesh(DEVICE, ranks) for ranks in [*LINES, GRID]}
    dist.barrier()
    dist.destroy_process_group()


@pytest.fixture(params=LINES, ids=len)
def line(request, meshes):
    if dist.get_rank() not in request.param:
        pytest.skip("this rank is not in the mesh")
    return meshes[str(request.param)]


@pytest.fixture
def longest(meshes):
    return meshes[str(LINES[-1])]


@pytest.fixture
def grid(meshes):
    return meshes[str(GRID)]


def spread(tensor, mesh, *placements):
    return distribute_tensor(tensor.detach().to(DEVICE), mesh, placements, src_data_rank=None)


def whole(tensor):
    """By the ranks' pickles, since gloo does not take every dtype."""
    assert isinstance(tensor, DTensor)
    if any(each.is_partial() for each in tensor.placements):
        tensor = tensor.redistribute(placements=[R if each.is_partial() else each for each in tensor.placements])
    mesh, local = tensor.device_mesh, tensor.to_local().detach().cpu()
    assert local.shape == spread(torch.empty(tensor.shape), mesh, *tensor.placements).to_local().shape
    for at, placement in reversed(list(enumerate(tensor.placements))):
        if placement.is_shard():
            dist.all_gather_object(parts := [None] * mesh.size(at), local, mesh.get_group(at))
            local = torch.cat(parts, placement.dim)
    return local


def with_gradients(function, operands, spread_like):
    leaves = [each.requires_grad_() for each in operands if each.is_floating_point()]
    results = tree_leaves(function(*operands))
    outputs, generator = [each for each in results if each.requires_grad], torch.Generator().manual_seed(1)
    upstream = [spread_like(torch.rand(each.shape, generator=generator).to(each.dtype), each) for each in outputs]
    return [*results, *(torch.autograd.grad(outputs, leaves, upstream) if outputs else ())]


def check(function, mesh, *operands, exact=False, compiled=None):
    """Each operand is a tensor and its placements. Gives the first result's placements."""
    plain = [each[0].to(DEVICE, copy=True) for each in operands]
    expected = with_gradients(function, plain, lambda values, like: values.to(DEVICE))
    sharded = [spread(each[0], mesh, *each[1:]) for each in operands]
    actual = with_gradients(compiled or function, sharded, lambda values, like: spread(values, mesh, *like.placements))
    for ours, known in zip(actual, expected, strict=True):
        if exact:
            assert_same_bits(whole(ours), known.detach().cpu())
        else:
            tolerance = {"rtol": 1e-4, "atol": 1e-5} if known.dtype == torch.float32 else {}
            assert_close(whole(ours), known.detach().cpu(), equal_nan=True, **tolerance)
    return actual[0].placements


def ties(*shape):
    return random(shape).mul(2).round()


def pair(earlier, later):
    return earlier[0] * later[0], earlier[1] * later[0] + later[1]


SCANS = {
    "cumsum": scan.cumsum,
    "exclusive cumsum": functools.partial(scan.cumsum, exclusive=True),
    "cumprod": scan.cumprod,
    "exclusive logcumsumexp": functools.partial(scan.logcumsumexp, exclusive=True),
    "cummax": scan.cummax,
    "cummin": scan.cummin,
    "recurrence by a number": lambda x, dim, reverse: scan.linear_recurrence(0.5, x, dim, initial=2, reverse=reverse),
    "operator": lambda x, dim, reverse: scan.associative_scan(pair, (x / 4, x), dim, reverse=reverse)[1],
}
LENGTHS = (1, 5, 14)  # which leave shards empty, and uneven


@pytest.mark.parametrize("name", SCANS)
def test_scans(line, name):
    for length, reverse in itertools.product(LENGTHS, (False, True)):
        function = functools.partial(SCANS[name], dim=1, reverse=reverse)
        assert check(function, line, (ties(2, length, 3), S1)) == (S1,)


def test_recurrences(line):
    for length, reverse in itertools.product(LENGTHS, (False, True)):

        def recur(a, b, initial, reverse=reverse):
            return scan.linear_recurrence(a, b, 1, initial=initial, reverse=reverse)

        b = random((2, length, 3))
        check(recur, line, (ties(2, length, 3) / 4, S1), (b, S1), (random((2, 3)), R))
        check(recur, line, (random(3), R), (b, S1), (random(3), S0))


def test_special_values_cross_ranks(line):
    slopes = torch.ones(24, 12)
    slopes[:12].fill_diagonal_(inf), slopes[12:].fill_diagonal_(inf)[:, 7].zero_()
    x = torch.tensor([-inf, -inf, -inf, 1, nan, 2, nan, 0])
    with torch.no_grad():
        check(lambda a, b: scan.linear_recurrence(a, b, initial=1), line, (slopes, S1), (torch.ones(24, 12), S1))
        check(scan.cummax, line, (x, S0))
    check(scan.logcumsumexp, line, (x[:4], S0))
    check(scan.cumsum, line, (x > 0, S0))
    check(functools.partial(scan.cumsum, dtype=torch.int8), line, (torch.arange(90, 99), S0))
    check(scan.cumprod, line, (random(7, torch.complex64), S0))


@pytest.mark.parametrize("name", SCANS)
def test_second_derivatives(longest, name):
    def second(x):
        (first,) = torch.autograd.grad(
            tree_leaves(SCANS[name](x, dim=0, reverse=False))[0].sigmoid().sum(), x, create_graph=True
        )
        return torch.autograd.grad(first.square().sum(), x)[0]

    x = random(7, torch.float64).to(DEVICE)
    probe = spread(x, longest, S0).requires_grad_()
    (gradient,) = torch.autograd.grad(probe.to_local().square().sum(), probe, create_graph=True)
    if gradient.grad_fn is None:
        pytest.skip("this torch has no second derivative of DTensor.to_local")
    assert_close(whole(second(spread(x, longest, S0).requires_grad_())), second(x.requires_grad_()).cpu())


@torch.no_grad()
def test_products_that_leave_the_range(line):
    def product(data, ids):
        return segment_reduce.segment_reduce(data, "prod", indices=ids)

    check(scan.cumprod, line, (torch.tensor([0.0] + [3.0] * 3999), S0))
    check(lambda b: scan.linear_recurrence(0.5, b, initial=nan), line, (torch.ones(8000), S0))
    check(lambda b: scan.linear_recurrence(2, b), line, (torch.tensor([0.0] * 7998 + [1, 1]), S0))
    check(product, line, (torch.tensor([1e30] * 4 + [1e-30] * 4), S0), (torch.zeros(8).long(), S0))


def test_rare_arguments(longest):
    x, ids = random(8), torch.randint(3, (8,))
    check(lambda keys: sort.lexsort(keys), longest, (ids.view(2, 4), S0))
    check(lambda weights: bincount.bincount(ids.to(DEVICE), weights), longest, (x, S0))
    check(
        lambda x, weights: bincount.histogram(x.detach(), numpy.int64(4), weights=weights), longest, (ids, S0), (x, S0)
    )


def test_numbers_that_come_as_tensors(longest):
    x, ids, three = random(8), torch.arange(8) % 3, torch.tensor(3, device=DEVICE)

    def reduce(x, ids):
        return segment_reduce.segment_reduce(x, "sum", indices=ids, num_segments=ids.max() + 2, initial=three)

    check(lambda x: select.topk(x, three), longest, (x, S0))
    check(lambda x: bincount.histogram(x, three, range=(-three, three)), longest, (x, S0))
    check(reduce, longest, (x, S0), (ids, S0))
    with Traffic() as traffic, pytest.raises(RuntimeError, match="out of range"):
        select.topk(spread(x, longest, S0), 3 * three)
    assert traffic.collectives == 0


def test_expansion_by_prepared_segments(longest):
    for way in ({"lengths": offsets(2, 0, 3)}, {"offsets": offsets(0, 2, 2, 5)}, {"indices": offsets(2, 0, 2)}):
        segments = segment_reduce.prepare_segments(**way)
        check(functools.partial(segment_reduce.segment_expand, segments=segments), longest, (random((3, 4)), S1))


def test_scans_carry_their_wide_state(line):
    x = torch.tensor([2.0**30, 1, 1, 1, 1, 1, 1, -(2.0**30)])
    assert whole(scan.cumsum(spread(x, line, S0)))[-1] == 6
    assert whole(scan.linear_recurrence(1, spread(x, line, S0)))[-1] == 6
    ones = torch.ones(3001, dtype=torch.bfloat16)
    assert_same_bits(whole(scan.cumsum(spread(ones, line, S0))), torch.arange(1, 3002).bfloat16())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.uint8, torch.bool], ids=str)
def test_sorts(line, dtype):
    for shape, descending in [((1,), False), ((5, 2), True), ((301,), True), ((38, 2, 2), False)]:
        x = random(9, dtype)
        if dtype.is_floating_point:
            x[:5] = torch.tensor([nan, -nan, 0.0, -0.0, -inf])
        x = x[torch.randint(9, shape)]
        with torch.set_grad_enabled(dtype == torch.float32):
            assert check(functools.partial(sort.sort, dim=0, descending=descending), line, (x, S0), exact=True) == (S0,)


def test_the_other_sorts(line):
    keys = ties(2, 21)
    check(functools.partial(sort.argsort, index_dtype=torch.int32), line, (keys, S1), exact=True)
    check(sort.sort_values, line, (keys.long(), S1), exact=True)
    check(sort.sort_by_key, line, (keys, S1), (random((2, 21), torch.float64), R), exact=True)
    check(sort.sort_by_key, line, (keys.long(), S1), (random((2, 21), torch.int16), S1), exact=True)
    check(sort.sort, line, (random(140_000), S0), exact=True)


def test_topk(line):
    for length, k in [(1, 1), (5, 0), (5, 4), (50, 3), (50, 50)]:
        x = ties(3, length).index_fill(1, torch.tensor(length // 2), nan)
        assert check(functools.partial(select.topk, k=k, largest=k != 4), line, (x, S1), exact=True) == (R,)
    check(lambda x: select.topk(x, 2, 0), line, (random((9, 2), torch.int16), S0), exact=True)


def test_counts(line):
    for length in (0, *LENGTHS):
        ids, weights = (torch.randint(6, (length,)), S0), (random(length), S0)
        assert check(functools.partial(bincount.bincount, minlength=2), line, ids, exact=True) == (R,)
        check(functools.partial(bincount.bincount, length=5), line, ids, weights)
        x = random(length).index_fill(0, torch.arange(length)[2:3], inf)
        with torch.no_grad():
            check(functools.partial(bincount.histogram, bins=4), line, (x, S0), exact=True)
    for placement in (S0, S1):
        check(functools.partial(bincount.bincount, dim=1), line, (torch.randint(9, (3, 5)), placement), exact=True)
    with pytest.raises(RuntimeError, match="non-negative"):
        bincount.bincount(spread(torch.tensor([1, 2, 3, -1]), line, S0))


@pytest.mark.parametrize("reduce", ["sum", "mean", "prod", "max", "min", "logsumexp", "argmax"])
def test_segments_by_sharded_indices(line, reduce):
    plain = {} if reduce == "argmax" else {"initial": 1.0}
    for length, options in zip(
        LENGTHS, [{"num_segments": 4}, plain, {"fill_value": 7, "ignore_index": 1}], strict=True
    ):

        def function(data, indices, options=options):
            return segment_reduce.segment_reduce(data, reduce, indices=indices, axis=1, **options)

        assert check(function, line, (ties(2, length, 3), S1), (torch.randint(3, (length,)), S0)) == (R,)


@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_a_sharded_edge_list(line, reduce):
    def aggregate(nodes, sources, targets, weights):
        options = {"indices": targets, "num_segments": 6, "gather": sources, "weights": weights, "fill_value": 0}
        return segment_reduce.segment_reduce(nodes, reduce, **options)

    sources, targets = torch.randint(5, (2, 23))
    check(aggregate, line, (ties(5, 2, 3), R), (sources, S0), (targets, S0), (ties(23, 2), S0))
    expand = lambda values, ids: segment_reduce.segment_expand(values, indices=ids)  # noqa: E731
    assert check(expand, line, (random((5, 2)), R), (targets, S0)) == (S0,)


def test_partial_sums_are_joined_in_rank_order(longest):
    x, ids = spread(torch.tensor([2.0**54, 1, -(2.0**54), 1]), longest, S0), spread(torch.zeros(4).long(), longest, S0)
    assert whole(bincount.bincount(ids, x)) == (1 if WORLD == 4 else 2)
    assert whole(bincount.bincount(ids, x.clamp(-1e8, 1e8))) == 2
    ones, ids = spread(torch.ones(1029).bfloat16(), longest, S0), spread(torch.zeros(1029).long(), longest, S0)
    assert whole(segment_reduce.segment_reduce(ones, "sum", indices=ids)) == 1032


def offsets(*edges):
    return torch.tensor(edges, device=DEVICE)


# Of a [5, 7] tensor, along its rows.
ALONG_ROWS = {
    **{name: functools.partial(function, dim=1, reverse=False) for name, function in SCANS.items()},
    "ragged scan": lambda x: scan.cumsum(x, offsets=offsets(0, 2, 7)),
    "lengths_to_offsets": lambda x: scan.lengths_to_offsets(x.abs().long()),
    "sort": sort.sort,
    "lexsort": lambda x: sort.lexsort([x, x > 0]),
    "topk": lambda x: select.topk(x, 3),
    "ragged topk": lambda x: select.topk(x, 2, offsets=offsets(0, 3, 7)),
    "kthvalue": lambda x: select.kthvalue(x, 2),
    "median": lambda x: select.median(x, 1, keepdim=True),
    "quantile": lambda x: select.quantile(x, offsets(1, 3) / 4, 1),
    "top_p_mask": lambda x: select.top_p_mask(x.abs(), offsets(1, 2, 3, 4, 5).float()),
    "add": lambda x: vectoradd.add(x, offsets(*range(7)), alpha=2),
    "add_n": lambda x: vectoradd.add_n([x, x, x]),
    "bincount": lambda x: bincount.bincount(x.long(), x, length=3, dim=1),
    "histogram": lambda x: bincount.histogram(x, 3, range=(-1, 1), dim=1),
    "compress": lambda x: compact.compress(x, offsets(*range(7)) % 3 > 0, 1, size=5),
    "segment_reduce": lambda x: segment_reduce.segment_reduce(x, "max", offsets=offsets(0, 2, 7), axis=1),
    "by indices": lambda x: segment_reduce.segment_reduce(x, "sum", indices=offsets(*range(7)) % 2, axis=1),
    "rows of offsets": lambda x: segment_reduce.segment_reduce(x, "sum", offsets=offsets(*[[0, 2, 7]] * 5), axis=1),
    "segment_softmax": lambda x: segment_reduce.segment_softmax(x, lengths=offsets(3, 4), axis=1),
    "segment_expand": lambda x: segment_reduce.segment_expand(x, lengths=offsets(*range(7)), axis=1),
}
OF_EVERYTHING = {
    "median of all": select.median,
    "histogram of all": bincount.histogram,
    "nonzero": compact.nonzero,
    "unique": lambda x: compact.unique(x, return_inverse=True),
    "unique_consecutive": lambda x: compact.unique_consecutive(x, dim=0),
    "group_by": lambda x: sort.group_by(x.long().sum(1), 3),
    "prepared": lambda x: segment_reduce.segment_reduce(
        x, "sum", segments=segment_reduce.prepare_segments(indices=(x > 0).sum(1))
    ),
}


@pytest.mark.parametrize("name", ALONG_ROWS | OF_EVERYTHING)
def test_a_mesh_of_two_dimensions(grid, name):
    for placements in [(S0, S1), (S1, S1), (R, S0)]:
        check((ALONG_ROWS | OF_EVERYTHING)[name], grid, (ties(5, 7), *placements))


@pytest.mark.parametrize("name", ALONG_ROWS)
def test_nothing_is_sent_along_a_dimension_that_is_not_sharded(longest, name):
    for placement in (S0, R):
        with Traffic() as traffic:
            result = tree_leaves(ALONG_ROWS[name](spread(ties(5, 7), longest, placement)))[0]
        assert traffic.sent_bytes == 0
        assert result.placements[0].is_shard() == placement.is_shard()
    check(ALONG_ROWS[name], longest, (ties(5, 7), S0))


def test_every_function_takes_them(longest):
    for module in (bincount, compact, scan, segment_reduce, select, sort, vectoradd):
        for function in filter(inspect.isfunction, map(vars(module).get, module.__all__)):
            assert inspect.unwrap(function) is not function


def test_partial_input_and_out(longest):
    x, out = DTensor.from_local(torch.ones(5, device=DEVICE), longest, [Partial()]), spread(torch.ones(5), longest, S0)
    assert scan.cumsum(x, out=out) is out
    assert whole(out).tolist() == [WORLD * count for count in range(1, 6)]
    indices = spread(torch.zeros(5).long(), longest, S0)
    assert sort.sort(out, descending=True, out=(out, indices)).indices is indices
    assert whole(indices).tolist() == [4, 3, 2, 1, 0]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: scan.cumsum(x, 1), IndexError),
        (lambda x: scan.cumsum(x, out=torch.empty(5, device=DEVICE)), TypeError),
        (lambda x: scan.linear_recurrence(torch.ones(2, device=DEVICE), x), RuntimeError),
        (lambda x: select.topk(x, 6), RuntimeError),
        (lambda x: select.kthvalue(x, 6), RuntimeError),
        (lambda x: sort.sort(x, index_dtype=torch.float32), (RuntimeError, TypeError)),
        (lambda x: bincount.bincount(x.long(), torch.ones(4, device=DEVICE)), RuntimeError),
        (lambda x: segment_reduce.segment_reduce(x, "mode", indices=x.long()), (RuntimeError, ValueError)),
        (lambda x: compact.compress(x, x), (RuntimeError, TypeError)),
    ],
)
def test_a_malformed_call_raises_before_anything_is_sent(longest, call, error):
    x = spread(torch.ones(5), longest, S0)
    with Traffic() as traffic, pytest.raises(error):
        call(x)
    assert traffic.collectives == 0


ITEMS, BINS, OTHERS = 2**18, 1000, WORLD - 1
SHARD_BYTES = 4 * 2 * ITEMS // WORLD
# The most bytes that a rank sends, and its peak memory in shards, of float32 [2, ITEMS] and the ids of one row.
COSTS = {
    "cumsum": (lambda x, ids: scan.cumsum(x), OTHERS * 2 * 8, 3.1),
    "recurrence": (lambda x, ids: scan.linear_recurrence(0.5, x), OTHERS * 2 * 16, 3.1),
    "topk": (lambda x, ids: select.topk(x, 10), OTHERS * 2 * 10 * 12, 3.1),
    "bincount": (lambda x, ids: bincount.bincount(ids, length=BINS), 2 * BINS * 8, 3.1),
    "segment sum": (
        lambda x, ids: segment_reduce.segment_reduce(x, "sum", indices=ids, num_segments=BINS, axis=1),
        2 * 2 * BINS * 4,
        5,
    ),
    "sort_values": (lambda x, ids: sort.sort_values(x), 1.05 * SHARD_BYTES, 9),
    "sort of equal keys": (lambda x, ids: sort.sort(x * 0), 0.05 * SHARD_BYTES, 12),
}


@pytest.mark.parametrize("name", COSTS)
def test_bytes_and_memory(longest, name):
    call, max_bytes, max_shards = COSTS[name]
    x, ids = spread(random((2, ITEMS)), longest, S1), spread(torch.randint(BINS, (ITEMS,)), longest, S0)
    with gpuprims.record_calls() as calls:
        call(x, ids)
    backends = {each.backend for each in calls if "the result is empty" not in each.reasons}
    assert backends == {"cuda" if DEVICE == "cuda" else "torch"}
    with Traffic() as traffic:
        call(x, ids)
    assert traffic.collectives
    assert traffic.sent_bytes <= max_bytes
    assert traffic.peak_bytes <= max_shards * SHARD_BYTES


COMPILED = ["recurrence by a number", "operator", "sort", "topk"]


def test_compiled(longest):
    def everything(x, ids):
        peaks = segment_reduce.segment_reduce(x, "max", indices=ids, num_segments=3, axis=1)
        return [
            peaks,
            scan.cumsum(x) + scan.cumsum(2 * x),
            bincount.histogram(x, 3),
            *[ALONG_ROWS[name](x) for name in COMPILED],
        ]

    compiled = torch.compile(everything, fullgraph=True, backend="inductor" if TRANSPORT == "nccl" else "aot_eager")
    check(everything, longest, (ties(5, 6), S1), (torch.arange(6) % 3, S0), compiled=compiled)


@pytest.mark.parametrize("line", LINES[:1], ids=len, indirect=True)
def test_one_dynamic_graph_serves_many_lengths(line):
    def program(x):
        return scan.cumsum(x), select.topk(x, 2)

    compiled = torch.compile(program, fullgraph=True, dynamic=True, backend="aot_eager")
    check(program, line, (ties(4, 23), S1), compiled=compiled)
    for length in (27, 41):  # an even length may take a second graph
        with torch.compiler.set_stance("fail_on_recompile"):
            check(program, line, (ties(4, length), S1), compiled=compiled)
