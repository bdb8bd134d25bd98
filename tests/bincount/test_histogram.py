import numpy
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import DTYPES, assert_equal, assert_same_bits, inf, nan, random, shapes, tensors
from torch.testing import assert_close

import gpuprims
from gpuprims.bincount import histogram


def run(backend, *args, kernel="on_chip", **kwargs):
    """Asserts that this backend makes the edges and counts."""
    with gpuprims.record_calls() as calls:
        results = backend.run(histogram, *args, **kwargs)
    (call,) = [call for call in calls if call.name == "histogram"]
    assert call.backend == backend.name or not results[0].numel()
    assert backend.name != "cuda" or kernel is None or call.kernel.endswith(kernel)
    return results


def counts_by(edges, x, weights=None):
    """numpy's, by comparing with the given edges."""
    weights = None if weights is None else weights.double().numpy()
    return torch.from_numpy(numpy.histogram(x.double().numpy(), edges.double().numpy(), weights=weights)[0])


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("limits", [None, (0, 10), (-0.7, 90.1)])
def test_it_equals_numpy(backend, dtype, limits):
    x = (random(backend.size(300, 300_007)).abs() * 300).round().div(10).to(dtype)[1:]
    for bins in (1, 7, 100):
        expected = numpy.histogram(x.numpy(), bins, limits)
        assert_close(run(backend, x, bins, range=limits), tuple(map(torch.from_numpy, expected)), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(backend, dtype):
    x = random(200, dtype)
    counts, edges = run(backend, x, 9)
    assert edges.dtype == (torch.float32 if dtype.is_floating_point and dtype != torch.float64 else torch.float64)
    assert (edges[0], edges[-1]) == (x.double().min(), x.double().max())
    assert_equal(counts, counts_by(edges, x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("limits", [(-1, 1), (1e6, 1e6 + 3), (0, 1e-40), (-3e38, 3e38)])
def test_items_at_and_beside_every_edge(backend, dtype, limits):
    _, edges = run(backend, torch.zeros(1, dtype=dtype), backend.size(37, 1001), range=limits)
    x = torch.cat([edges, *[edges.nextafter(torch.tensor(end, dtype=dtype)) for end in (-inf, inf)]])
    assert_equal(run(backend, x, len(edges) - 1, range=limits)[0], counts_by(edges, x))
    assert_equal(run(backend, x[:, None].expand(-1, 2), edges, dim=0, kernel="by_bins")[0][:, 1], counts_by(edges, x))


@pytest.mark.parametrize(
    "edges", [[0, 1], [-inf, 0, inf], [-2, -2, 0, 0, 0.1, 1, 1], [1, 1], [-3, *numpy.logspace(-9, 0, 40)]], ids=str
)
def test_given_edges(backend, edges):
    x, tensor = torch.cat([random(200), torch.tensor([nan, inf, -inf, 0, 1, -2, 0.1])]), torch.tensor(edges)
    for bins in (edges, numpy.array(edges), tensor, tensor.float()):
        counts, returned = run(backend, x, bins)
        assert_equal(returned.double(), torch.tensor(numpy.array(bins.tolist() if bins is not edges else bins) * 1.0))
        assert_equal(counts, counts_by(returned, x))


def test_integers_and_integer_edges_compare_exactly(backend):
    big = 2**62
    assert_equal(run(backend, torch.tensor([-1, 0, 1, 1, 2, 3]) + big, [big, big + 1, big + 2])[0], [1, 3])


@pytest.mark.parametrize(
    ("values", "counts", "edges"),
    [
        ([], [0, 0], [0, 0.5, 1]),
        ([nan, inf], [0, 0], [0, 0.5, 1]),
        ([3, 3], [0, 2], [2.5, 3, 3.5]),
        ([nan, 1, -inf, 5, inf], [1, 1], [1, 3, 5]),
        ([-1e308, 1e308, -1], [2, 1], [-1e308, 0, 1e308]),
        ([1e300], [0, 1], [1e300] * 3),
    ],
)
def test_the_range_is_that_of_the_finite_items(backend, values, counts, edges):
    actual = run(backend, torch.tensor(values, dtype=torch.float64), 2)
    assert [each.tolist() for each in actual] == [counts, edges]


@pytest.mark.all_cases
@pytest.mark.parametrize(
    ("items", "bins", "kernel"),
    [
        (500_009, 30_000, "on_chip"),
        (2_200_001, 70_000, "on_chip"),
        (500_009, 400_000, "in_memory"),
        (2_200_001, 400_000, "by_bins"),
    ],
)
def test_many_bins(gpu_backend, items, bins, kernel):
    x = random(items)
    counts, edges = run(gpu_backend, x, bins, kernel=kernel)
    assert_equal(counts, counts_by(edges, x))


@pytest.mark.all_cases
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64], ids=str)
@pytest.mark.parametrize("ends", [2e4, inf])
def test_rows_of_few_items_in_many_uneven_bins(gpu_backend, dtype, ends):
    edges = random(20_000).mul(3000).round().to(dtype).sort().values  # many are equal
    x = torch.cat([edges, edges - 1]).view(2, -1)
    if dtype.is_floating_point:
        edges[0], edges[-1] = -ends, ends
        x[0, :4] = torch.tensor([nan, inf, -inf, ends])
    counts, _ = run(gpu_backend, x, edges, dim=1, kernel="in_memory")
    assert_equal(counts, torch.stack([counts_by(edges, row) for row in x]))


@pytest.mark.parametrize("dtype", [torch.int32, torch.float32, torch.float64], ids=str)
def test_weights(backend, dtype):
    x = random((3, backend.size(70, 100_003)))
    weights = torch.randint(-9, 10, x.shape).to(dtype)
    sums, edges = run(backend, x, 20, range=(-1, 2), weights=weights)
    assert_same_bits(sums, counts_by(edges, x, weights).to(torch.float32 if dtype == torch.float32 else torch.float64))


@given(data=st.data())
def test_any_layout_and_dim(backend, data):
    shape = data.draw(shapes(min_dims=1, max_size=5))
    x, dim = data.draw(tensors(shape, torch.float32)), data.draw(st.integers(-len(shape), len(shape) - 1))
    weights = data.draw(st.none() | tensors(shape, torch.float64))
    counts, edges = run(backend, x, 3, weights=weights, dim=dim, kernel=None)
    lines = x.movedim(dim, -1)[..., None]
    is_in_bin = (edges[:-1] <= lines) & (lines < torch.cat([edges[1:-1], torch.tensor([inf])]))
    addends = is_in_bin if weights is None else is_in_bin * weights.movedim(dim, -1)[..., None]
    assert_close(counts, addends.sum(-2).movedim(-1, dim))


@pytest.mark.parametrize("dim", [None, 0, 1])
def test_gradients_go_to_the_weights(backend, dim):
    x, weights = backend.put((random((3, 4)).requires_grad_(), random((3, 4), torch.float64)))

    def function(weights):
        return histogram(x, 3, range=(-1, 1), weights=weights, dim=dim)[0] ** 2

    assert not function(weights).requires_grad
    assert torch.autograd.gradcheck(function, weights.requires_grad_(), fast_mode=True)
    assert torch.autograd.gradgradcheck(function, weights, fast_mode=True)


@pytest.mark.parametrize(
    "bins", [4, [0, 0.5, 2], torch.tensor([0, 0.5, 2]), numpy.linspace(0, 1, 3)], ids=lambda bins: type(bins).__name__
)
def test_it_compiles_whole(bins):
    torch.compiler.reset()
    compiled = torch.compile(histogram, fullgraph=True, dynamic=True, backend="aot_eager")
    for x, limits in ((random(9), (0.0, 1.5)), (random(12), (-1.0, 2.5))):
        assert_close(compiled(x, bins, range=limits), histogram(x, bins, range=limits))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: histogram([1.0], 2), TypeError, "input"),
        (lambda x: histogram(x * 1j, 2), NotImplementedError, "real"),
        (lambda x: histogram(x, 0), ValueError, "bins"),
        (lambda x: histogram(x, 2**31), RuntimeError, "bins is too large"),
        (lambda x: histogram(x, 2.5), TypeError, "bins"),
        (lambda x: histogram(x, "auto"), TypeError, "bins"),
        (lambda x: histogram(x, [1]), ValueError, "bins"),
        (lambda x: histogram(x, [1, 0]), ValueError, "increase"),
        (lambda x: histogram(x, [0, nan]), ValueError, "increase"),
        (lambda x: histogram(x, -x), RuntimeError, "increase"),
        (lambda x: histogram(x, x[None]), ValueError, "1-D"),
        (lambda x: histogram(x, x.to("meta")), RuntimeError, "bins"),
        (lambda x: histogram(x, 2, range=(1, 0)), ValueError, "range"),
        (lambda x: histogram(x, 2, range=(0, inf)), ValueError, "range"),
        (lambda x: histogram(x, 2, range=(0, 1e39)), ValueError, "range"),
        (lambda x: histogram(x, 2, range=1), TypeError, "range"),
        (lambda x: histogram(x, 2, weights=x[None]), RuntimeError, "weights"),
        (lambda x: histogram(x, 2, dim=1), IndexError, "dim"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.tensor([0.0, 1, 2]))


FROM_THE_DATA = {
    "range": lambda x: histogram(x, 4, range=(x.min(), x.max())),
    "edges": lambda x: histogram(x, gpuprims.compact.unique(x)),
    "listed edges": lambda x: histogram(x, [x.min(), x.max(), 99]),
}


@pytest.mark.parametrize("call", FROM_THE_DATA.values(), ids=FROM_THE_DATA.keys())
@pytest.mark.filterwarnings("ignore:.*torch.jit.* is deprecated")
def test_graphs_take_their_edges_from_new_data(call):
    torch.compiler.reset()
    graphs = [torch.compile(call, fullgraph=True, backend="aot_eager")]
    graphs += [torch.jit.trace(call, random(9))] if hasattr(torch.jit, "trace") else []
    for x in (random(9), 3 * random(9)):
        for graph in graphs:
            assert_close(graph(x), call(x))


def test_a_repeated_call_checks_its_range(backend):
    x = backend.put(torch.ones(3))
    histogram(x, 2, range=(0, 1))
    with pytest.raises(ValueError, match="range"):
        histogram(x, 2, range=(1, 0))


def test_vmap_with_a_range_reaches_the_kernels(backend):
    with gpuprims.record_calls() as calls:
        counts, _ = torch.vmap(lambda x: histogram(x, 2, range=(0, 2)))(backend.put(torch.tensor([[0.0, 0], [1, 3]])))
    assert {call.backend for call in calls} == {backend.name}
    assert_equal(counts, [[2, 0], [0, 1]])


def test_unsigned_edges():
    x = torch.tensor([1, 5])
    for edges in ([0, 3, 2**64 - 1], torch.tensor([0, 3, 9], dtype=torch.uint32)):
        assert_equal(histogram(x, edges)[0], [1, 1])
