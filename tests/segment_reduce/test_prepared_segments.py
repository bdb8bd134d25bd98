import pytest
import torch
from support import assert_equal, assert_same_bits, random, random_offsets

import gpuprims
from gpuprims.segment_reduce import prepare_segments, segment_expand, segment_reduce, segment_softmax

WAYS = ["lengths", "offsets", "indices", "sorted indices", "ignored indices"]


def boundaries_of(way, items, count=5):
    if way == "offsets":
        return {"offsets": random_offsets(items, count + 1, torch.int32)}
    ids = torch.randint(count, (items,))
    if way == "lengths":
        return {"lengths": ids.bincount(minlength=count)}
    options = {"sorted indices": {"indices_are_sorted": True}, "ignored indices": {"ignore_index": 2}}.get(way, {})
    return {"indices": ids.sort().values if way == "sorted indices" else ids, "num_segments": count, **options}


def with_gradients(function, *leaves):
    leaves = [each.detach().requires_grad_() for each in leaves]
    result = function(*leaves)
    return result.detach(), *torch.autograd.grad(result, leaves, result.detach().nan_to_num(0, 0, 0).sin())


@pytest.mark.parametrize("way", WAYS)
def test_it_gives_the_bits_of_its_arguments_without_a_sort(backend, way):
    items, reduce = backend.size(20, 7000), ["sum", "mean", "max"][WAYS.index(way) % 3]
    graph = backend.put({**boundaries_of(way, items), "gather": torch.randint(9, (items,))})
    leaves = backend.put((random((9, 16)), random(items)))

    def run(**graph):
        return with_gradients(lambda data, weights: segment_reduce(data, reduce, weights=weights, **graph), *leaves)

    expected = run(**graph)
    for num_rows in (None, 9):
        segments = prepare_segments(**graph, num_rows=num_rows)
        with gpuprims.record_calls() as calls:
            results = backend.run(run, segments=segments)
        assert not any(call.name == "group_by" and (num_rows or not call.is_backward) for call in calls)
        for actual, known in zip(results, expected, strict=True):
            assert_same_bits(actual, known)


@pytest.mark.parametrize("way", WAYS)
def test_every_function_takes_it(backend, way):
    """The softmax and the expansion work on its items, and ignore its gather."""
    items = backend.size(12, 3000)
    boundaries, gather = backend.put((boundaries_of(way, items), torch.randint(5, (items,))))
    of_items, of_segments = backend.put((random((items, 2)), random((5, 2))))
    plain = prepare_segments(**boundaries)
    gathering = prepare_segments(**boundaries, gather=gather, num_rows=5 if WAYS.index(way) % 2 else None)
    for_expansion = {
        name: each for name, each in boundaries.items() if name not in ("num_segments", "indices_are_sorted")
    }
    cases = [
        (lambda x, **ways: segment_reduce(x, "logsumexp", **ways), of_items, boundaries, plain),
        (lambda x, **ways: segment_reduce(x, "sum", gather=gather, **ways), of_segments, boundaries, plain),
        (segment_softmax, of_items, boundaries, gathering),
        (segment_expand, of_segments, {**for_expansion, "output_size": items}, gathering),
    ]
    for function, leaf, ways, segments in cases:
        actual = backend.run(with_gradients, lambda x: function(x, segments=segments), leaf)  # noqa: B023
        expected = with_gradients(lambda x: function(x, **ways), leaf)  # noqa: B023
        torch.testing.assert_close(actual, expected, check_device=False, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("num_rows", [None, 4])
def test_it_is_a_snapshot(way, num_rows):
    graph, data = {**boundaries_of(way, 9), "gather": torch.randint(4, (9,))}, random(4)
    segments, expected = prepare_segments(**graph, num_rows=num_rows), segment_reduce(data, "sum", **graph)
    for each in filter(torch.is_tensor, graph.values()):
        each.zero_()
    assert_equal(segment_reduce(data, "sum", segments=segments), expected)


def test_it_moves():
    segments = prepare_segments(indices=torch.tensor([1, 0, 1]), gather=torch.tensor([0, 1, 0]), num_rows=2)
    assert segment_reduce(torch.ones(2, 7, device="meta"), "sum", segments=segments.to("meta")).shape == (2, 7)
    with pytest.raises(TypeError):
        segments.to(torch.float32)


def layer(data, segments):
    weights = segment_softmax(segment_expand(data[:, 0], segments=segments), segments=segments)
    return segment_reduce(data, "sum", segments=segments, weights=weights)


def graph_of(backend, nodes, items):
    graph = {"indices": torch.randint(nodes, (items,)), "gather": torch.randint(nodes, (items,))}
    return backend.put(random((nodes, 2))), {**backend.put(graph), "num_segments": nodes, "num_rows": nodes}


def test_a_compiled_graph_takes_one_of_any_size(backend):
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for at, (nodes, items) in enumerate([(5, 11), (7, 17)]):
        data, graph = graph_of(backend, nodes, items)
        segments = prepare_segments(**graph)
        with torch.compiler.set_stance("fail_on_recompile" if at else "default"):
            results = [with_gradients(lambda x: each(x, segments), data) for each in (compiled, layer)]  # noqa: B023
        torch.testing.assert_close(*results)


@pytest.mark.parametrize("backend", ["torch"], indirect=True)
def test_it_is_exported_and_prepared_in_a_graph(backend):
    class Layer(torch.nn.Module):
        def forward(self, data, segments):
            return layer(data, segments)

    data, graph = graph_of(backend, 5, 11)
    expected = layer(data, segments := prepare_segments(**graph))
    assert_equal(torch.export.export(Layer(), (data, segments)).module()(data, segments), expected)
    whole = torch.compile(lambda x, graph: layer(x, prepare_segments(**graph)), fullgraph=True, backend="aot_eager")
    assert_equal(whole(data, graph), expected)


def ints(*values):
    return torch.tensor(values)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ({}, "exactly one"),
        ({"offsets": ints(0, 2, 1)}, "offsets must not decrease"),
        ({"offsets": ints(0, 3), "gather": ints(0, 0)}, "offsets must not decrease"),
        ({"offsets": ints(0, 1)[:0]}, "at least one boundary"),
        ({"offsets": ints(0, 1), "num_rows": 3}, "num_rows goes with"),
        ({"offsets": ints(0, 1), "ignore_index": 3}, "go with indices"),
        ({"offsets": ints(0, 1), "gather": ints(3), "num_rows": 3}, "gather must lie"),
        ({"offsets": ints(0, 1), "gather": ints(0), "num_rows": -1}, "num_rows must not be negative"),
        ({"lengths": ints(2, -1)}, "lengths must not be negative"),
        ({"lengths": ints(2), "gather": ints(0)}, "must sum"),
        ({"indices": ints(0, 2), "num_segments": 2}, "indices must lie"),
        ({"indices": ints(1, 0), "indices_are_sorted": True}, "must not decrease"),
        ({"indices": ints([0])}, "indices must be 1-D"),
        ({"indices": ints(0, 0), "gather": ints(0)}, "indices must have the shape"),
    ],
)
def test_malformed_arguments(graph, message):
    with pytest.raises(RuntimeError, match=message):
        prepare_segments(**graph)


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        ({"lengths": ints(1, 1)}, {}, "must sum"),
        ({"offsets": ints(0, 4)}, {}, "offsets must not decrease"),
        ({"indices": ints(0, 0)}, {}, "indices must have the shape"),
        ({"indices": ints(0), "gather": ints(3)}, {}, "gather must lie"),
        ({"indices": ints(0)}, {"gather": ints(3)}, "gather must lie"),
        ({"indices": ints(0), "gather": ints(0), "num_rows": 2}, {}, "prepared for 2 rows"),
        ({"indices": ints(0), "gather": ints(0)}, {"gather": ints(0)}, "gather cannot be given"),
        ({"offsets": ints(0, 3)}, {"offsets": ints(0, 3)}, "exactly one"),
        ({"offsets": ints(0, 3)}, {"num_segments": 1}, "num_segments goes with"),
    ],
)
def test_it_must_fit_the_call(graph, options, message):
    segments = prepare_segments(**graph)
    with pytest.raises(RuntimeError, match=message):
        segment_reduce(torch.ones(3), "sum", segments=segments, **options)
