"""Gathered and weighted items, tensors of initial values, `fill_value`, `ignore_index`, and an id for every element."""

import pytest
import torch
from support import assert_equal, assert_same_bits, extra_memory, inf, nan, random, random_offsets

import gpuprims
from gpuprims.runtime.dispatch.operation import forget_plans
from gpuprims.segment_reduce import aggregation, prepare_segments, segment_expand, segment_reduce, segment_softmax

WEIGHTED = ["sum", "mean", "max", "min"]
pytestmark = pytest.mark.usefixtures("without_owners")

DIFFERENTIABLE = [*WEIGHTED, "prod", "logsumexp"]
WAYS = ["offsets", "indices", "prepared offsets", "prepared indices"]
FILL = -7


def oracle(data, reduce, owners, count, gather=None, weights=None, initial=None):
    """By a loop over the segments of [outer, rows, *row]. Each item's segment is given, or -1."""
    items = data if gather is None else data[:, gather]
    if weights is not None:
        items = items * weights.view(*weights.shape, *[1] * (data.dim() - 1 - weights.dim()))
    results = []
    for segment in range(count):
        (positions,) = (owners == segment).nonzero(as_tuple=True)
        own = items[:, positions] if initial is None else torch.cat([items[:, positions], initial[:, segment, None]], 1)
        if not len(positions):
            results.append(own.sum(1) * 0 + FILL)
        elif reduce.startswith("arg"):
            results.append(positions[getattr(own, reduce)(1)])
        else:
            name = {"max": "amax", "min": "amin", "mean": "sum"}.get(reduce, reduce)
            results.append(getattr(own, name)(1) / (len(positions) if reduce == "mean" else 1))
    return torch.stack(results, 1)


def make_graph(way, items, count, rows):
    """The keywords, and each item's segment. Some items are in none, and a segment is empty."""
    gather = None if rows is None else (rows * torch.rand(items) ** 3).int()
    if way.endswith("indices"):
        owners = (count * torch.rand(items) ** 3).long() - 1
        return (
            {"indices": owners.masked_fill(owners < 0, 99), "num_segments": count, "ignore_index": 99},
            gather,
            owners,
        )
    offsets = random_offsets(items, count + 1)
    offsets[2] = offsets[1]
    return {"offsets": offsets}, gather, torch.searchsorted(offsets, torch.arange(items), right=True) - 1


def quarters(shape, reduce):
    """They make ties and exact products, and signs keep a long product in range."""
    return random(shape).sign() if reduce == "prod" else (random(shape) * 4).round() / 4


def check(
    backend, reduce, way, items, shape, gathers=True, heads=None, initial=False, dtype=torch.float32, kernel=None
):
    """`shape` is that of the data, and `heads` the number of its row's dimensions that the weights have."""
    count, rows = 6, shape[1] if gathers else None
    boundaries, gather, owners = make_graph(way, items, count, rows)
    values = {"data": quarters(shape, reduce)}
    if heads is not None:
        values["weights"] = quarters((items, *shape[2 : 2 + heads]), reduce).clamp(-2, 2)
    if initial:
        values["initial"] = quarters((shape[0], count, *shape[2:]), reduce)
    wide = {name: each.double().requires_grad_(reduce in DIFFERENTIABLE) for name, each in values.items()}
    expected = oracle(reduce=reduce, owners=owners, count=count, gather=gather, **wide)
    upstream = quarters(expected.shape, "sum")

    def run(values, boundaries, gather, upstream):
        leaves = {name: each.to(dtype).requires_grad_(reduce in DIFFERENTIABLE) for name, each in values.items()}
        result = segment_reduce(reduce=reduce, axis=1, fill_value=FILL, gather=gather, **boundaries, **leaves)
        gradients = torch.autograd.grad(result, list(leaves.values()), upstream.to(dtype)) if result.grad_fn else ()
        return result.detach(), *gradients

    if way.startswith("prepared"):
        boundaries, gather = (
            {"segments": prepare_segments(**boundaries, gather=gather, num_rows=rows).to(backend.device)},
            None,
        )
    with gpuprims.record_calls() as calls:
        actual = backend.run(run, values, boundaries, gather, upstream)
    own = [call for call in calls if call.name.startswith("segment_")]
    assert {call.backend for call in own} == {backend.name}
    assert backend.name != "cuda" or kernel is None or any(call.kernel.endswith(kernel) for call in own), calls
    gradients = torch.autograd.grad(expected, list(wide.values()), upstream.double()) if expected.grad_fn else ()
    for got, exact in zip(actual, (expected.detach(), *gradients), strict=True):
        limit = (8 if dtype.itemsize == 2 else 64) * torch.finfo(dtype).eps * max(float(exact.abs().max()), 1)
        torch.testing.assert_close(got, exact.to(got.dtype), rtol=0, atol=limit)


def test_the_example(backend):
    data, gather, weights = torch.tensor([2.0, 4, 8]), torch.tensor([2, 0, 2]), torch.tensor([1, 3, 0.5])
    graph = {"gather": gather, "offsets": torch.tensor([0, 2, 3])}
    assert_equal(backend.run(segment_reduce, data, "sum", weights=weights, **graph), [14, 4])
    assert_equal(backend.run(segment_reduce, data, "mean", weights=weights, **graph), [7, 4])
    assert_equal(backend.run(segment_reduce, data, "argmin", **graph), [1, 2])
    assert_equal(backend.run(segment_reduce, data.long(), "prod", **graph), [16, 8])


@pytest.mark.parametrize("reduce", [*DIFFERENTIABLE, "argmax"])
def test_every_reduction_gathers(backend, reduce):
    at = [*DIFFERENTIABLE, "argmax"].index(reduce)
    check(backend, reduce, WAYS[at % 4], backend.size(40, 5000), (1, 9, backend.size(3, 20)), kernel="chunks")
    check(backend, reduce, WAYS[(at + 1) % 4], 30, (2, 9, 3), initial=reduce != "argmax", kernel="direct")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_weights_of_each_head(backend, reduce, way):
    at = WAYS.index(way)
    shape = (1 + at % 2, 11, 2, backend.size(2, 12))
    check(backend, reduce, way, backend.size(30, 3000), shape, heads=at % 3, kernel="weight_gradients")


@pytest.mark.parametrize("reduce", DIFFERENTIABLE)
def test_weights_and_initial_values_without_a_gather(backend, reduce):
    at, items = DIFFERENTIABLE.index(reduce), backend.size(20, 3000)
    heads = at % 2 if reduce in WEIGHTED else None
    check(backend, reduce, WAYS[at % 4], items, (1, items, 2, 2), gathers=False, heads=heads, initial=True)


@pytest.mark.parametrize(
    ("reduce", "shape", "heads", "dtype"),
    [
        ("sum", (1, 500, 1), 0, torch.float32),
        ("sum", (1, 50_000, 45), 0, torch.float16),
        ("mean", (1, 300, 8, 40), 1, torch.bfloat16),
        ("min", (3, 300, 130), 0, torch.bfloat16),
        ("max", (1, 300, 33), None, torch.float32),
        ("prod", (1, 300, 8), None, torch.float64),
        ("logsumexp", (1, 300, 16), None, torch.float16),
    ],
    ids=str,
)
def test_other_widths_and_types(gpu_backend, reduce, shape, heads, dtype):
    check(gpu_backend, reduce, "prepared offsets", 9000, shape, heads=heads, initial=True, dtype=dtype, kernel="chunks")


def test_misaligned_data_and_initial_values(gpu_backend):
    def shifted(*shape):
        return quarters(torch.Size(shape).numel() + 1, "sum")[1:].view(shape)

    data, initial, weights = shifted(1, 90, 16), shifted(1, 6, 16), shifted(5000)
    boundaries, gather, owners = make_graph("offsets", 5000, 6, 90)

    def run(function, data, weights, *args, **options):
        result = function(data.requires_grad_(), "max", *args, weights=weights.requires_grad_(), **options)
        return result.detach(), *torch.autograd.grad(result.sum(), (data, weights))

    options = {"initial": initial, "gather": gather}
    actual = gpu_backend.run(run, segment_reduce, data, weights, axis=1, fill_value=FILL, **boundaries, **options)
    torch.testing.assert_close(actual, run(oracle, data, weights, owners, 6, **options))


def test_rows_of_offsets(backend):
    offsets, gather = torch.tensor([[0, 1, 4], [1, 3, 3]]), torch.tensor([2, 0, 2, 1])

    def run(data, weights):
        result = segment_reduce(
            data, "sum", axis=1, weights=weights, **backend.put({"offsets": offsets, "gather": gather})
        )
        return result.detach(), *torch.autograd.grad(result.sum(), (data, weights))

    leaves = backend.put((torch.tensor([[1.0, 2, 4], [8, 16, 32]]), torch.tensor([1.0, 2, 3, 4])))
    result, of_data, of_weights = backend.run(run, *(each.requires_grad_() for each in leaves))
    assert_equal(result, [[4, 22], [112, 0]])
    assert_equal(of_data, [[2, 4, 4], [2, 0, 3]])
    assert_equal(of_weights, [4, 9, 36, 2])


@pytest.mark.parametrize("reduce", DIFFERENTIABLE)
def test_second_derivatives(backend, reduce):
    at = DIFFERENTIABLE.index(reduce)
    boundaries, gather, _ = backend.put(make_graph(WAYS[at % 2], 7, 3, 4))
    names = ["data", "initial", *["weights"] * (reduce in WEIGHTED)]
    shapes = {"data": (4, 2), "initial": (3, 2), "weights": (7,)}
    leaves = [backend.put(random(shapes[name], torch.float64)).requires_grad_() for name in names]
    graphs = [{**boundaries, "gather": gather}]
    if reduce in ("sum", "mean"):
        graphs.append({"segments": prepare_segments(**graphs[0], num_rows=4)})
    for graph in graphs:

        def function(*values, graph=graph):
            return segment_reduce(reduce=reduce, fill_value=0, **dict(zip(names, values, strict=True)), **graph).sin()

        assert torch.autograd.gradcheck(function, leaves, fast_mode=True)
        assert torch.autograd.gradgradcheck(function, leaves, fast_mode=True)


@pytest.mark.parametrize("reduce", ["sum", "max"])
@pytest.mark.parametrize("gathers", [False, True])
def test_items_that_do_not_count_reach_no_gradient(backend, reduce, gathers):
    def run(data, weights, **graph):
        result = segment_reduce(data.requires_grad_(), reduce, weights=weights.requires_grad_(), **graph)
        return result.detach(), *torch.autograd.grad(result.sum(), (data, weights))

    graph = {"indices": torch.tensor([-1, 0, -1]), "ignore_index": -1, "gather": torch.arange(3) if gathers else None}
    results = backend.run(run, torch.tensor([nan, 2, 1]), torch.tensor([1, 3, inf]), **graph)
    for actual, expected in zip(results, [[6], [0, 3, 0], [0, 2, 0]], strict=True):
        assert_equal(actual, expected)


def test_a_weighted_max_of_rounded_products_finds_its_winner(backend):
    def run(data, weights, **graph):
        return torch.autograd.grad(segment_reduce(data.requires_grad_(), "max", weights=weights, **graph), data)[0]

    data, weights = torch.tensor([1.001, 0.5]).half(), torch.tensor([1.3, 1])
    gradient = backend.run(run, data, weights, offsets=torch.tensor([0, 2]), gather=torch.tensor([0, 1]))
    assert_equal(gradient, [1.3, 0])


def test_no_items_or_no_segments(backend):
    def run(data, **graph):
        result = segment_reduce(data.requires_grad_(), "max", fill_value=0, **graph)
        return result.detach(), torch.autograd.grad(result.sum(), data)[0]

    none, ignored = torch.zeros(0).long(), torch.tensor([5, 5])
    for data, graph, shape in [
        (torch.ones(2, 3), {"gather": none, "offsets": torch.tensor([0, 0])}, (1, 3)),
        (torch.ones(0, 3), {"gather": none, "indices": none, "num_segments": 2}, (2, 3)),
        (torch.ones(2, 3), {"gather": ignored * 0, "indices": ignored, "ignore_index": 5}, (0, 3)),
        (torch.ones(2, 0), {"gather": ignored * 0, "indices": ignored, "weights": torch.ones(2)}, (6, 0)),
    ]:
        result, gradient = backend.run_anywhere(run, data, **graph)
        assert_equal(result, torch.zeros(shape))
        assert_equal(gradient, torch.zeros_like(data))


@pytest.mark.parametrize("reduce", ["sum", "mean", "prod", "min", "logsumexp", "argmax"])
def test_fill_value(backend, reduce):
    for size, width in backend.size([(9, 1)], [(9, 1), (9000, 1), (9000, 8), (9000, 16)]):
        data, offsets = random((size, width)).sign(), random_offsets(size, size)
        filled = backend.run(segment_reduce, data, reduce, offsets=offsets, fill_value=FILL)
        plain = segment_reduce(data, reduce, offsets=offsets)
        torch.testing.assert_close(filled, plain.masked_fill((offsets.diff() == 0)[:, None], FILL))


def test_equal_fill_values_keep_their_own_sign(backend):
    for zero in (0.0, -0.0, 0.0):
        filled = backend.run(segment_reduce, torch.ones(2), "sum", offsets=torch.tensor([0, 0, 2]), fill_value=zero)
        assert_same_bits(filled, torch.tensor([zero, 2]))


def test_fill_value_overrides_initial(backend):
    options = {"lengths": torch.tensor([0, 2]), "initial": 10, "fill_value": 3}
    assert_equal(backend.run(segment_reduce, torch.tensor([1, 2]), "sum", **options), [3, 13])
    means = backend.run(
        segment_reduce, torch.ones(2), "mean", lengths=options["lengths"], initial=torch.tensor([5.0, 4])
    )
    assert_equal(means, [5, 3])


@pytest.mark.parametrize("ignored", [-100, 0, 2**40])
def test_ignore_index(backend, ignored):
    data, ids = torch.tensor([1.0, nan, 2, nan, 4]), torch.tensor([1, ignored, 1, ignored, 2])
    for are_sorted in (False, True):
        options = {"indices": ids, "ignore_index": ignored, "indices_are_sorted": are_sorted}
        assert_equal(backend.run(segment_reduce, data, "mean", **options), [nan, 1.5, 4])
    assert_equal(backend.run(segment_softmax, data.sign(), **options), [0.5, 0, 0.5, 0, 1])


@pytest.mark.parametrize("reduce", ["sum", "mean"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_scalars_by_unsorted_indices_are_not_sorted(gpu_backend, reduce, dtype):
    data, ids = quarters(50_000, "sum").to(dtype), torch.randint(900, (50_000,)) ** 2 // 900
    for options in ({}, {"initial": 3}, {"initial": quarters(900, "sum").to(dtype), "fill_value": 1}):
        options |= {"indices": ids, "num_segments": 900}
        actual = gpu_backend.run(segment_reduce, data, reduce, **options, kernel="counting")
        torch.testing.assert_close(actual, segment_reduce(data, reduce, **options), equal_nan=True)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "argmin"])
def test_few_items_in_many_segments_are_not_grouped(gpu_backend, reduce):
    data, ids = quarters((2, 300, 3), "sum"), torch.randint(50, (300,)) * 1999 - 1999
    ways = {"indices": ids, "num_segments": 10**5, "axis": 1, "ignore_index": -1999}
    initials = [] if reduce == "argmin" else [{"initial": 2}, {"initial": quarters((2, 10**5, 3), "sum")}]
    for options in ({}, {"fill_value": FILL, "gather": torch.randint(300, (300,))}, *initials):
        with gpuprims.record_calls() as calls:
            actual = gpu_backend.run(segment_reduce, data, reduce, **ways, **options)
        assert gpu_backend.name != "cuda" or calls[-1].kernel.endswith("direct")
        with gpuprims.use_backend("torch"):
            torch.testing.assert_close(actual, segment_reduce(data, reduce, **ways, **options), equal_nan=True)


@pytest.mark.parametrize("reduce", ["sum", "amax", "prod"])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_an_id_for_every_element(backend, reduce, axis):
    shape = [3, 4, 2]
    data, ids = random(shape), torch.randint(3, shape)
    shape[axis] = 3
    initial = random(shape)

    def run(function, data, initial, ids):
        result = function(data.requires_grad_(), initial.requires_grad_(), ids)
        return result.detach(), *torch.autograd.grad(result.square().sum(), (data, initial))

    def ours(data, initial, ids):
        return segment_reduce(data, reduce, indices=ids, axis=axis, num_segments=3, initial=initial)

    expected = run(lambda data, initial, ids: initial.scatter_reduce(axis, ids, data, reduce), data, initial, ids)
    torch.testing.assert_close(backend.run(run, ours, data, initial, ids), expected)


def test_other_results_by_the_ids_of_elements(backend):
    data, ids = torch.tensor([[1.0, 5], [3, 5], [2, 7]]), torch.tensor([[0, 1], [0, 1], [2, -1]])
    options = {"indices": ids, "ignore_index": -1}
    assert_equal(backend.run(segment_reduce, data, "argmax", **options), [[1, -1], [-1, 0], [2, -1]])
    assert_equal(backend.run(segment_reduce, data, "argmax", **options, fill_value=3), [[1, 3], [3, 0], [2, 3]])
    weighted = backend.run(segment_reduce, data, "sum", **options, weights=torch.tensor([1.0, 2, 3]))
    assert_equal(weighted, [[7, 0], [0, 15], [6, 0]])
    assert_equal(backend.run(segment_softmax, data.sign(), **options), [[0.5, 0.5], [0.5, 0.5], [1, 0]])


def test_ids_that_repeat_along_the_last_dimensions_keep_whole_rows(backend):
    data, weights = backend.put((random((2, 5, 2, 3)), random((5, 2))))
    ids = backend.put(torch.randint(4, (2, 5, 1, 1))).expand_as(data)
    for function in (
        lambda ids: segment_reduce(data, "sum", indices=ids, axis=1, weights=weights),
        lambda ids: segment_reduce(data, "argmax", indices=ids, axis=1),
        lambda ids: segment_softmax(data, indices=ids, axis=1),
        lambda ids: segment_expand(data, indices=ids, axis=1),
    ):
        forget_plans()  # a record shows the sizes that a plan first met
        with gpuprims.record_calls() as calls:
            actual = function(ids)
        assert [call for call in calls if call.depth == 0][-1].problem.outputs[0].shape[1:] == (2, 3)
        torch.testing.assert_close(actual, function(ids.contiguous()))


def test_ids_of_elements_compile_and_export_whatever_their_strides():
    class Layer(torch.nn.Module):
        def forward(self, data, ids):
            sums = segment_reduce(
                segment_softmax(data, indices=ids, num_segments=4) * data, "sum", indices=ids, num_segments=4
            )
            return segment_expand(sums, indices=ids)

    data, ids = random((6, 3)), torch.randint(4, (6, 3))
    exported = torch.export.export(Layer(), (data, ids[:, :1].expand(6, 3))).module()
    for graph in (exported, torch.compile(Layer(), fullgraph=True, dynamic=True, backend="aot_eager")):
        torch.testing.assert_close(graph(data, ids), Layer()(data, ids))


def test_a_vectorised_hessian():
    def loss(data, weights):
        return segment_reduce(data, "mean", offsets=torch.tensor([0, 1, 3]), weights=weights).square().sum()

    leaves = random((3, 2)), random(3)
    torch.testing.assert_close(
        *(torch.autograd.functional.hessian(loss, leaves, vectorize=each) for each in (True, False))
    )


def test_expanded_ids_stay_ids_of_rows(backend):
    data, ids = backend.put((random((5, 3)), torch.tensor([1, 0, 1, 1, 0])))
    with gpuprims.record_calls() as calls:
        sums = segment_reduce(data, "sum", indices=ids[:, None].expand(5, 3))
    assert len(calls[0].problem.outputs[0].shape) == 2
    assert_same_bits(sums, segment_reduce(data, "sum", indices=ids))


@pytest.mark.parametrize(
    ("reduce", "width", "dtype"),
    [("sum", 64, torch.float32), ("mean", 17, torch.float32), ("mean", 32, torch.float16), ("sum", 8, torch.float64)],
    ids=str,
)
def test_a_sum_of_wide_rows_depends_on_its_own_items_alone(backend, reduce, width, dtype):
    """Alone, among copies, between other segments, and by unsorted indices, each of which may take another kernel."""
    if backend.name == "torch" and backend.device.type == "cuda":
        pytest.skip("the torch backend adds with atomics on a GPU")
    width = min(width, backend.size(64 // dtype.itemsize, width))
    for length, copies in backend.size([(21, 3)], [(50, 900), (100, 20), (301, 100), (70_000, 2)]):
        own = (random((length, width)) * random((length, 1)).mul(2).exp().clamp(max=9)).to(dtype)
        alone = backend.run(segment_reduce, own, reduce, offsets=torch.tensor([0, length]), initial=0.3)
        gaps = torch.randint(backend.size(5, 70), (copies,))
        data = torch.cat([each for gap in gaps for each in (random((gap, width), dtype), own)])
        lengths = torch.stack([gaps, torch.full_like(gaps, length)], 1).flatten()
        results = backend.run(segment_reduce, data, reduce, lengths=lengths, initial=0.3)
        assert_same_bits(results[1::2], alone.expand(copies, -1))
        ids = torch.arange(2 * length) % 2
        results = backend.run(segment_reduce, own.repeat_interleave(2, 0), reduce, indices=ids, initial=0.3)
        assert_same_bits(results, alone.expand(2, -1))


def test_a_tree_of_several_levels(gpu_backend):
    """Lengths at and beside those that fill a chunk, a node, and a node of nodes."""
    lengths = torch.tensor([each + beside for each in (64, 2048, 4096, 65536, 67584) for beside in (-1, 0, 1)])
    data, gather = torch.randint(9, (99, 16)).float(), torch.randint(99, (int(lengths.sum()),))
    expected = torch.stack([part.sum(0) for part in data[gather].split(lengths.tolist())])
    assert_equal(gpu_backend.run(segment_reduce, data, "sum", gather=gather, lengths=lengths), expected)


def test_unsafe_ids_and_offsets_stay_inside(backend):
    size = backend.size(30, 20_000)
    data = backend.put(torch.full((3, 50, 16), nan))[1].fill_(1).requires_grad_()
    gather, weights = backend.put((torch.randint(-99, 150, (size,)), torch.ones(size)))
    graph = {"gather": gather, "weights": weights.requires_grad_(), "unsafe": True}
    sums = segment_reduce(data, "sum", offsets=backend.put(torch.tensor([-9, size + 9])), **graph)
    assert (sums == size).all()
    for reduce in ("sum", "max"):
        result = segment_reduce(
            data, reduce, offsets=backend.put(torch.randint(-size, 2 * size, (size // 3,))), **graph
        )
        assert [each.shape for each in torch.autograd.grad(result.sum(), (data, weights))] == [data.shape, (size,)]


@pytest.mark.parametrize("reduce", ["mean", "max", "logsumexp"])
def test_neither_pass_makes_the_items(gpu_backend, reduce):
    items, data = 2**20, torch.randn(999, 128, device="cuda", requires_grad=True)
    graph = gpu_backend.put({"gather": torch.randint(999, (items,)), "indices": torch.randint(999, (items,))})
    graph["weights"] = torch.rand(items, device="cuda", requires_grad=True) if reduce in WEIGHTED else None
    assert extra_memory(lambda: segment_reduce(data, reduce, **graph).sum().backward()) < items * 128 * 4 / 3


@pytest.mark.parametrize("backend", ["torch"], indirect=True)
@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_the_torch_backend_takes_a_few_columns_at_a_time(backend, reduce, monkeypatch):
    monkeypatch.setattr(aggregation, "SLICE_ITEMS", 100)
    check(backend, reduce, "offsets", 30, (1, 9, 2, 4), heads=1, initial=True)


def test_complex_rows():
    data, graph = random((4, 2), torch.complex128).requires_grad_(), make_graph("indices", 9, 3, 4)
    for reduce in ("sum", "mean", "prod"):
        options = {"reduce": reduce, "gather": graph[1], "fill_value": 1j, **graph[0]}
        assert torch.autograd.gradcheck(lambda data, options=options: segment_reduce(data, **options), data)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"gather": torch.zeros(3)}, RuntimeError, "gather must be int32"),
        ({"gather": [0, 1, 2]}, TypeError, "gather"),
        ({"gather": torch.zeros(3, 1).long()}, RuntimeError, "gather must be 1-D"),
        ({"gather": torch.zeros(2).long()}, RuntimeError, "indices must have the shape"),
        ({"gather": torch.zeros(3).long(), "data": torch.ones(0, 2)}, RuntimeError, "gather must lie"),
        (
            {"gather": torch.zeros(3).long(), "indices": torch.zeros(3, 2).long()},
            RuntimeError,
            "1-D if there is a gather",
        ),
        ({"weights": torch.ones(2)}, RuntimeError, "weights must have the shape"),
        ({"weights": torch.ones(3, 1)}, RuntimeError, "weights must have the shape"),
        ({"weights": torch.ones(())}, RuntimeError, "weights must have the shape"),
        ({"weights": torch.ones(3).double()}, RuntimeError, "weights must have data's dtype"),
        ({"weights": 2.0}, TypeError, "weights"),
        ({"weights": torch.ones(3), "reduce": "prod"}, RuntimeError, "weights go with"),
        ({"weights": torch.ones(3), "data": torch.ones(3).long()}, RuntimeError, "weights need"),
        ({"initial": torch.ones(2)}, RuntimeError, "initial must be"),
        ({"initial": torch.ones(2, 2).double()}, RuntimeError, "initial must be"),
        ({"initial": torch.ones(2, 2), "reduce": "argmax"}, RuntimeError, "initial"),
        ({"fill_value": "0"}, TypeError, "fill_value"),
        ({"fill_value": 1j}, RuntimeError, "fill_value"),
        ({"fill_value": 0.5, "reduce": "argmax"}, RuntimeError, "fill_value"),
        ({"fill_value": 1e9, "data": torch.ones(3).half()}, RuntimeError, "fill_value"),
        ({"ignore_index": 0.5}, TypeError, "ignore_index"),
        ({"ignore_index": 0, "indices": None, "offsets": torch.tensor([0])}, RuntimeError, "ignore_index goes with"),
        ({"indices": torch.zeros(3, 3).long()}, RuntimeError, "indices must be 1-D, or have"),
        ({"offsets": torch.tensor([0, 3])}, RuntimeError, "exactly one"),
    ],
)
def test_errors(backend, options, error, message):
    call = {"data": torch.ones(3, 2), "reduce": "sum", "indices": torch.tensor([0, 1, 1]), **options}
    with pytest.raises(error, match=message):
        backend.run_anywhere(segment_reduce, **call)
