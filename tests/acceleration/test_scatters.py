"""accelerate() under torch's scatters, gathers and embeddings."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_equal, assert_same_bits, inf, nan, random
from torch.testing import assert_close

import gpuprims
from gpuprims.acceleration import gathers, scatters
from gpuprims.runtime.dispatch.operation import forget_plans


def calls_of(function, *args):
    """Its result, whether it ran any segment kernel of ours, and the ops that were left to torch."""
    with gpuprims.record_calls() as calls:
        result = function(*args)
    is_ours = any(call.name.startswith("segment_") and call.backend != "torch" for call in calls)
    return result, is_ours, {call.name: call.reasons[0] for call in calls if call.name.startswith("aten::")}


def in_torch(function, *args):
    with gpuprims.use_backend("torch"):
        return function(*[each.clone() for each in args])


def rows(ids, like):
    return ids[:, None].expand(-1, like.shape[1])


def elements(ids, like):
    return (rows(ids, like) + torch.arange(like.shape[1], device=ids.device)) % 4


# Of a target [5, 3], six ids below 4, and a source [6, 3].
FORMS = {
    "index_add": lambda t, i, s: t.index_add(0, i, s),
    "index_add_ alpha": lambda t, i, s: t.index_add_(-2, i.int(), s, alpha=-2),
    "index_add_ of columns": lambda t, i, s: t.t().index_add_(1, i, s.t()),
    "index_add_ misaligned": lambda t, i, s: t[1:].index_add_(0, i, s),
    "index_add out": lambda t, i, s: torch.index_add(t, 0, i, s, out=t.new_empty(0)),
    "index_add integers": lambda t, i, s: (t * 99).to(torch.int8).index_add(0, i, (s * 99).to(torch.int8)),
    "index_add bools": lambda t, i, s: (t > 0).index_add(0, i, s > 0),
    "scatter_add rows": lambda t, i, s: t.scatter_add(0, rows(i, s), s),
    "scatter_add_ scalars": lambda t, i, s: t[0].repeat(2).scatter_add_(0, i, s[:, 0]),
    "scatter_add_ elements": lambda t, i, s: t.scatter_add_(0, elements(i, s), s),
    "scatter_add batched rows": lambda t, i, s: t.repeat(2, 1, 1).scatter_add(
        1, i.view(2, 3, 1).expand(2, 3, 3), s.view(2, 3, 3)
    ),
    "scatter_add of a part": lambda t, i, s: t.scatter_add(0, elements(i, s)[:4, :2], s),
    "scatter_add out": lambda t, i, s: torch.scatter_add(t, 0, rows(i, s), s, out=t),
    "scatter_reduce mean": lambda t, i, s: t.scatter_reduce(0, rows(i, s), s, "mean"),
    "scatter_reduce mean alone": lambda t, i, s: t.scatter_reduce(0, elements(i, s), s, "mean", include_self=False),
    "scatter_reduce_ amax alone": lambda t, i, s: t.scatter_reduce_(0, rows(i, s), s, "amax", include_self=False),
    "scatter_reduce_ mean alone": lambda t, i, s: t.scatter_reduce_(0, rows(i, s), s, "mean", include_self=False),
    "scatter_reduce_ prod": lambda t, i, s: t.scatter_reduce_(0, rows(i, s), s, "prod"),
    "scatter_reduce amin": lambda t, i, s: t.long().scatter_reduce(0, rows(i, s), s.long(), "amin"),
    "scatter_reduce prod out": lambda t, i, s: torch.scatter_reduce(t, 0, rows(i, s), s, "prod", out=t.clone()),
    "index_put": lambda t, i, s: t.index_put((i - 2,), s, accumulate=True),
    "index_put_ broadcast": lambda t, i, s: t.index_put_((i.view(2, 3),), s[0], accumulate=True),
    "index_put_ two dimensions": lambda t, i, s: t.index_put_((i, -i % 3 - 3), s[:, 0], accumulate=True),
    "index_select": lambda t, i, s: t.index_select(0, i),
    "index_select out": lambda t, i, s: torch.index_select(t.t(), -1, i, out=t.new_empty(0)),
    "gather": lambda t, i, s: t.gather(0, rows(i, t)),
    "repeat_interleave": lambda t, i, s: s.repeat_interleave(i, 0),
    "repeat_interleave sized": lambda t, i, s: torch.repeat_interleave(i.int(), output_size=10),
}


def operands():
    return random((5, 3)), torch.tensor([3, 0, 3, 1, 3, 0]), random((6, 3))


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS.keys())
def test_every_form_keeps_values_dtypes_and_strides(deterministic, form):
    values = operands()
    expected = in_torch(form, *values)
    actual, is_ours, left = calls_of(form, *deterministic.put(values))
    assert is_ours, left
    assert_close(actual, expected, check_device=False, check_stride=True)


def bags(mode, **options):
    def function(table, ids, source):
        offsets = torch.tensor([0, 2, 2, 6][: 3 + options.get("include_last_offset", 0)], device=ids.device)
        weights = source[:, 0] if mode == "sum" and "sparse" not in options else None
        return F.embedding_bag(ids, table, offsets, mode=mode, per_sample_weights=weights, **options)

    return function


DIFFERENTIABLE = {
    "index_select": FORMS["index_select"],
    "indexing of columns": lambda t, i, s: t.t()[:, i],
    "scatter_add": FORMS["scatter_add rows"],
    "embedding": lambda t, i, s: F.embedding(i.view(2, 3), t),
    "embedding padded": lambda t, i, s: F.embedding(i, t, padding_idx=0, scale_grad_by_freq=True),
    "bag sum": bags("sum"),
    "bag sum padded": bags("sum", padding_idx=3),
    "bag mean": bags("mean", include_last_offset=True),
    "bag mean padded": bags("mean", padding_idx=0),
    "bag max": bags("max", padding_idx=3),
    "bag sparse": bags("mean", sparse=True),
    "bags of equal size": lambda t, i, s: F.embedding_bag(i.view(2, 3).int(), t),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients(deterministic, name):
    def run(target, ids, source):
        result = DIFFERENTIABLE[name](target.requires_grad_(), ids, source.requires_grad_())
        gradients, *ran = calls_of(
            lambda: torch.autograd.grad(result, (target, source), result.detach(), allow_unused=True)
        )
        return [result, *(each.to_dense() for each in gradients if each is not None)], *ran

    values = operands()
    expected = in_torch(run, *values)[0]
    (actual, backward_is_ours, left), is_ours, _ = calls_of(run, *deterministic.put(values))
    assert is_ours
    assert backward_is_ours or name == "bag sparse", left
    assert_close(actual, expected, check_device=False)


@pytest.mark.parametrize(("reduce", "spread_ids"), [("sum", rows), ("amax", rows), ("sum", elements)])
def test_a_few_rows_of_a_large_target_are_updated_alone(deterministic, monkeypatch, reduce, spread_ids):
    monkeypatch.setattr(scatters, "LARGE_TARGET", 99)
    _, ids, source = operands()

    def update(target, ids, source):
        return target.scatter_reduce(0, spread_ids(ids * 21, source), source, reduce, include_self=reduce == "sum")

    forget_plans()  # a record shows the sizes that a plan first met
    values = random((70, 3)), ids, source
    expected = in_torch(update, *values)
    with gpuprims.record_calls() as calls:
        assert_close(update(*deterministic.put(values)), expected, check_device=False)
    assert max(call.problem.outputs[0].numel for call in calls if call.name.startswith("segment_")) <= source.numel()


@pytest.mark.parametrize(
    ("count", "items", "width"), [(9, 9000, 17), (9, 40_000, 17), (9, 300_000, 17), (9000, 40_000, 1), (10**6, 500, 4)]
)
@pytest.mark.parametrize(("reduce", "include_self"), [("sum", True), ("amax", True), ("amin", False), ("mean", False)])
@pytest.mark.gpu
def test_each_kernel_reduces_in_place(deterministic, count, items, width, reduce, include_self):
    def update(target, ids, source):
        return target.scatter_reduce_(0, rows(ids, source), source, reduce, include_self=include_self)

    values = random((count, width)).round(), torch.randint(8, (items,)) * (count // 9), random((items, width)).round()
    expected = in_torch(update, *values)
    target, *others = deterministic.put(values)
    assert calls_of(update, target, *others)[1]
    assert_close(target.cpu(), expected, rtol=1e-6 * (reduce == "mean"), atol=0)


@pytest.mark.parametrize("reduce", ["sum", "mean", "prod", "amax"])
def test_rows_that_are_left_out_keep_their_bits(deterministic, reduce):
    target, ids, source = deterministic.put((torch.tensor([[-0.0], [5]]), torch.tensor([[1], [1]]), torch.ones(2, 1)))
    target.scatter_reduce_(0, ids, source, reduce, include_self=False)
    assert_same_bits(target.cpu(), torch.tensor([[-0.0], [2 if reduce == "sum" else 1]]))


def test_special_values_and_autograds_view_of_an_update(deterministic):
    target, ids = deterministic.put((torch.tensor([[inf], [1], [nan]]), torch.tensor([1, 1, 0])))
    assert_equal(target.index_add(0, ids, torch.ones_like(target)), [[inf], [3], [nan]])
    saved = target.requires_grad_().exp()
    saved.index_add_(0, ids, torch.ones_like(saved))
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        saved.sum().backward()


def test_which_calls_are_taken_outside_deterministic_mode(accelerated, monkeypatch):
    def is_taken(function, width, dtype=torch.float32, count=40):
        values = torch.ones(4, width, dtype=dtype), torch.arange(count) % 4, torch.ones(count, width, dtype=dtype)
        _, is_ours, left = calls_of(function, *accelerated.put(values))
        assert is_ours or "as fast" in next(iter(left.values()))
        return is_ours

    for form in ("index_add", "scatter_add rows", "index_put"):
        assert is_taken(FORMS[form], 16)
        assert is_taken(FORMS[form], 2, torch.float16, count=256)
        assert not is_taken(FORMS[form], 2, torch.float16)
        assert not is_taken(FORMS[form], 15)
        assert not is_taken(FORMS[form], 16, torch.int64)
    assert not is_taken(FORMS["index_select"], 16)
    monkeypatch.setattr(scatters, "MANY_IDS", 40)
    monkeypatch.setattr(gathers, "MANY_ROWS", 40)
    assert all(is_taken(FORMS[form], 4) for form in ("index_add", "index_select", "gather"))
    assert not is_taken(FORMS["index_select"], 3)


@pytest.mark.parametrize(
    "call",
    [
        lambda t, i, s: t.index_add(0, i, s[:5]),
        lambda t, i, s: t.index_add(0, i, s.double()),
        lambda t, i, s: t.index_add(2, i, s),
        lambda t, i, s: t.index_add(0, i.float(), s),
        lambda t, i, s: t[:1].expand(5, 3).index_add_(0, i, s),
        lambda t, i, s: torch.index_add(t, 0, i, s, out=t.double()),
        lambda t, i, s: t.index_add_(0, i[:5], t),
        lambda t, i, s: torch.index_add(t, 0, i[:5], s[:5], out=s[:5]),
        lambda t, i, s: torch.index_select(t, 0, i[:5], out=t),
        lambda t, i, s: t.scatter_add(0, i, s),
        lambda t, i, s: t.scatter_add(0, rows(i, s), s[:5]),
        lambda t, i, s: t.scatter_reduce(0, rows(i, s), s, "median"),
        lambda t, i, s: t.index_put((i,), s[:5], accumulate=True),
        lambda t, i, s: t.index_select(2, i),
        lambda t, i, s: t.gather(0, i),
        lambda t, i, s: (i - 1).repeat_interleave(i - 1),
    ],
)
def test_errors_stay_errors(deterministic, call):
    with pytest.raises((RuntimeError, IndexError)):
        call(*deterministic.put(operands()))


@pytest.mark.parametrize("name", ["index_add", "scatter_add_ elements", "index_put_ two dimensions", "index_select"])
def test_ids_out_of_range_get_our_error(deterministic, name):
    if deterministic.device.type == "cuda":
        pytest.skip("a device-side assertion would end the process")
    target, ids, source = operands()
    with pytest.raises(RuntimeError, match="indices must lie"):
        FORMS[name](target[:3].clone(), ids, source)


@pytest.mark.gpu
def test_a_small_index_select_is_intercepted_once(accelerated):
    rows, ids = torch.ones(9, 4, device="cuda"), torch.arange(99, device="cuda") % 9
    assert list(calls_of(rows.index_select, 0, ids)[2]) == ["aten::index_select"]


@pytest.mark.gpu
def test_scatters_repeat_and_do_not_stall(accelerated):
    source, ids = torch.randn(2**18, 16, device="cuda"), torch.randint(4, (2**18,), device="cuda")
    assert_same_bits(*(source.new_zeros(4, 16).index_add_(0, ids, source) for _ in range(2)))
    ones = torch.ones(2**18, dtype=torch.bfloat16, device="cuda")
    assert_equal(ones.new_zeros(4).scatter_add_(0, torch.arange(2**18, device="cuda") % 4, ones), [65536] * 4)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="PyG cannot be imported without torch.jit.script")
@pytest.mark.parametrize("name", ["SAGEConv", "GATConv"])
def test_pytorch_geometric_layers(deterministic, name):
    from torch_geometric import nn

    layer, (nodes, count) = getattr(nn, name)(4, 4), deterministic.size((5, 12), (300, 9000))

    def step(x, edges):
        result = layer.to(x.device)(x.requires_grad_(), edges)
        return result, torch.autograd.grad(result.square().sum(), x)

    values = random((nodes, 4)), torch.randint(nodes, (2, count))
    expected = in_torch(step, *values)
    actual, is_ours, left = calls_of(step, *deterministic.put(values))
    assert is_ours
    assert not any("scatter" in op or "index_add" in op or "index_select" in op for op in left), left
    assert_close(actual, expected, check_device=False, rtol=1e-4, atol=1e-4)
