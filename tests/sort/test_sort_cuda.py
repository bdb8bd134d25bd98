"""The CUDA sorts whose path depends on the data."""

import dataclasses
from unittest import mock

import pytest
import torch
from sorting import any_bits, check, oracle
from support import DTYPES, Backend, assert_same_bits, extra_memory, inf, random, random_offsets

from gpuprims.runtime.dispatch.operation import forget_plans
from gpuprims.runtime.dispatch.registry import REGISTRY, PolicyTable
from gpuprims.sort import argsort, sort, sort_values
from gpuprims.sort.policy import SampleSort

pytestmark = pytest.mark.gpu
CUDA = Backend("cuda", torch.device("cuda:0"))
LONG = 1_300_003  # takes the policies of the largest inputs


def long_kernel(dtype):
    return "radix" if dtype.itemsize == 2 else "long_rows"


def below(limit, count):
    return torch.randint(limit, (count,), device="cuda")


def any_int64(count):
    return below(256, 8 * count).byte().view(torch.int64)


def clusters(count, centres, width):
    near = any_int64(centres)[below(centres, count)] + below(width, count)
    return torch.where(below(3000, count) == 0, any_int64(count), near)


# As int64; the narrower types take the low bits.
HOSTILE = {
    "all equal": lambda n: below(1, n) + 5,
    "all largest": lambda n: below(1, n) + (2**63 - 1),
    "two values": lambda n: below(2, n) * 2**30 - 7,
    "rare neighbours": lambda n: (below(9999, n) == 0) * (below(2000, n) - 1000),
    "mostly the highest": lambda n: torch.where(below(300, n) == 0, below(10**6, n), 10**6),
    "half zeros": lambda n: any_int64(n) * below(2, n),
    "16 bits": lambda n: below(60_000, n) - 999,
    "16 bits and outliers": lambda n: torch.where(below(10**5, n) == 0, any_int64(n), below(5000, n)),
    "zipf": lambda n: (torch.rand(n, device="cuda") * 16).exp().long() * 2654435761 % 10**7,
    "sorted": lambda n: torch.arange(n, device="cuda") * 3,
    "reversed": lambda n: -torch.arange(n, device="cuda") // 3,
    "nearly sorted": lambda n: torch.arange(n, device="cuda") // 99 + below(500, n),
    "few live bits": lambda n: any_int64(n) & 0x0101_0101_1111_1111,
    "every scale": lambda n: any_int64(n) >> below(64, n),
    "tight clusters": lambda n: clusters(n, 3, 5000),
    "many clusters": lambda n: clusters(n, n // 100, 40),
    "two fields": lambda n: below(300, n) << 32 | below(10_000, n),
    "four fields": lambda n: sum(below(30, n) << 16 * field for field in range(4)),
    "sparse bits": lambda n: any_int64(n) & any_int64(n) & any_int64(n) & any_int64(n),
    "evenly spaced values": lambda n: below(4099, n) * 500_009,
    "frequent extremes among every scale": lambda n: torch.where(
        below(2, n) == 0, any_int64(n) >> below(64, n), below(2, n) + (2**63 - 1)
    ),
    "one wide key": lambda n: below(10**6, n).index_fill(0, below(n, 1), 2**40),
    "just past int32": lambda n: below(2**31 + 999, n),
}
each_hostile = pytest.mark.parametrize("generate", HOSTILE.values(), ids=HOSTILE.keys())


@pytest.fixture
def set_policy():
    """Changes the fields of every SampleSort policy."""

    def change(**fields):
        REGISTRY["sort"] = [
            entry._replace(policies=PolicyTable(dataclasses.replace(entry.policies.default, **fields)))
            if isinstance(entry.policies.default, SampleSort)
            else entry
            for entry in REGISTRY["sort"]
        ]
        forget_plans()

    with mock.patch.dict(REGISTRY):
        yield change
    forget_plans()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_bit_pattern(dtype):
    for descending in (False, True):
        check(CUDA, any_bits((3, 3001), dtype), descending=descending, kernel="block_rows")
        check(CUDA, any_bits((2, 50_001), dtype), descending=descending, kernel=long_kernel(dtype))


@each_hostile
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_hostile_keys(generate, dtype):
    check(CUDA, generate(30_000).to(dtype).view(10, -1), kernel="block_rows")
    for count in (70_001, 5_000_011):
        check(CUDA, generate(count).to(dtype), descending=count > LONG, kernel="long_rows")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_long_floats(dtype):
    normal = random((2, 3 * LONG), dtype).cuda()
    for x in (normal, normal.relu(), normal.where(normal > 2, -inf), any_bits((2, 3 * LONG), dtype).cuda()):
        check(CUDA, x, kernel=long_kernel(dtype))


@pytest.mark.all_cases
@pytest.mark.parametrize("shape", [(16_385,), (3, 66_666), (200_001,), (2**21,), (2**21 + 1,), (300, 17_001)], ids=str)
def test_16_bit_keys_with_values(shape):
    keys = any_bits(shape, torch.float16).cuda()
    for x in (keys, keys.abs().clamp(max=1e-7), torch.ones_like(keys)):
        check(CUDA, x, descending=len(shape) > 1, kernel="radix")
    assert_same_bits(
        CUDA.run(argsort, keys, index_dtype=torch.int32, kernel="radix").long(), oracle(keys, -1, False, None)
    )
    check(CUDA, keys.t(), 0, kernel="radix")
    for dtype in (torch.uint8, torch.int64):
        check(CUDA, keys.view(torch.int16), values=random(shape, dtype).cuda(), kernel="radix")


def test_16_bit_keys_into_misaligned_outputs():
    keys = any_bits(3 * LONG + 1, torch.float16).cuda()[1:]
    values, indices = keys.new_ones(len(keys) + 2), keys.new_ones(len(keys) + 2, dtype=torch.int64)
    CUDA.run(sort, keys, out=(values[1:-1], indices[1:-1]), kernel="radix")
    assert_same_bits(indices[1:-1], oracle(keys, 0, False, None))
    assert_same_bits(values[1:-1], keys[indices[1:-1]])
    assert values[[0, -1]].tolist() == indices[[0, -1]].tolist() == [1, 1]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64], ids=str)
def test_long_payloads(dtype):
    for name in ("zipf", "two values", "tight clusters"):
        values = any_int64(LONG).to(dtype)
        check(CUDA, HOSTILE[name](LONG), values=values, kernel="long_rows")


@pytest.mark.parametrize(
    ("key_dtype", "value_dtype"), [(torch.float64, torch.int32), (torch.float32, torch.float16)], ids=str
)
@pytest.mark.parametrize(
    ("length", "kernel"), [(3001, "block_rows"), (50_001, "long_rows"), (LONG, "long_rows"), (9001, "segments")]
)
def test_payloads_on_every_path(key_dtype, value_dtype, length, kernel):
    keys, values = (any_bits((2, length + 3), dtype).cuda()[:, :length] for dtype in (key_dtype, value_dtype))
    offsets = random_offsets(length, 20).cuda()[::2] if kernel == "segments" else None
    check(CUDA, keys, offsets=offsets, values=values, kernel=kernel)
    if kernel != "block_rows":
        check(CUDA, keys.t(), 0, offsets=offsets, values=values.t(), kernel=kernel)


@pytest.mark.parametrize("key", [2**31 - 1, 2**31, -(2**31), -(2**31) - 1])
def test_one_key_at_the_edge_of_int32(key):
    for at in (0, -1):
        x = below(10**6, LONG)
        x[at] = key
        check(CUDA, x, kernel="long_rows")


def test_wide_keys_in_any_row():
    """Only the first row is looked at before the sort of the low halves starts."""
    for row in (0, 2):
        x = below(10**6, 3 * 500_000).view(3, -1)
        x[row] <<= 20
        check(CUDA, x, kernel="long_rows")


def test_a_fooled_sample_costs_only_time(set_policy):
    set_policy(max_samples=2)  # which any input fools
    for generate in HOSTILE.values():
        check(CUDA, generate(LONG).int(), kernel="long_rows")
        assert_same_bits(CUDA.run(sort_values, x := generate(LONG)), x.sort().values)


def test_more_leaves_than_can_be_deferred():
    """A few far keys among small integers leave 256 tiny leaves in each row."""
    x = below(200, 120 * 17_000).int().view(120, -1)
    x[:, 5] = 10**6
    check(CUDA, x, kernel="long_rows")


def test_more_rows_than_a_batch():
    x = below(10**9, 1200 * 16_400).view(1200, -1)[:, 1:]
    check(CUDA, x, kernel="long_rows")
    x[-1, 5] = 2**40  # the sort of int32 gives up after it has written earlier rows
    check(CUDA, x, kernel="long_rows")


@pytest.mark.parametrize(
    "length", [8191, 8192, 8193, 12_287, 12_288, 12_289, 16_384, 16_385, 300_000, 300_001, 1_200_001]
)
def test_lengths_around_the_thresholds(length):
    check(CUDA, random(length).cuda())


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.int16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("descending", [False, True])
def test_counting(dtype, descending):
    for x in (any_bits(LONG, dtype), random(LONG).to(dtype), torch.ones(LONG, dtype=dtype)):
        x, buffer = x.cuda()[3:], torch.zeros(LONG + 9, dtype=dtype, device="cuda")
        actual = CUDA.run(sort_values, x, descending=descending, out=buffer[5 : LONG + 2], kernel="counting").cuda()
        expected = x[oracle(x, 0, descending, None)]
        assert ((actual == expected) | (actual.isnan() & expected.isnan())).all()
        assert actual.view(torch.uint8).bincount().equal(x.view(torch.uint8).bincount())
        assert not torch.cat([buffer[:5], buffer[LONG + 2 :]]).any()


@pytest.mark.parametrize("name", ["zipf", "two values", "rare neighbours", "all equal"])
def test_misaligned_out_and_narrow_indices(name):
    x = HOSTILE[name](LONG + 1).int()[1:]
    buffer = torch.full((2, LONG + 2), -7, dtype=torch.int32, device="cuda")
    CUDA.run(sort, x, index_dtype=torch.int32, out=(buffer[0, 1:-1], buffer[1, 1:-1]), kernel="long_rows")
    values, indices = x.sort(stable=True)
    assert buffer[0, 1:-1].equal(values)
    assert buffer[1, 1:-1].equal(indices.int())
    assert (buffer[:, [0, -1]] == -7).all()
    assert_same_bits(CUDA.run(argsort, x, kernel="long_rows"), indices)


def test_long_rows_of_any_strides():
    x = random((2, 20_001, 3)).cuda()
    for view, dim in [(x, 1), (x[:, :, 1], 1), (x.mT, 2), (x[:, :700].repeat(1, 1, 130), 1)]:
        check(CUDA, view, dim)
    check(CUDA, x.mT.contiguous()[:1, 0].expand(3, -1), kernel="long_rows")
    with torch.inference_mode():
        assert sort(x, 1, out=(x.clone(), x.long())).values.equal(x.sort(1).values)
    upstream = torch.randn_like(x.requires_grad_())
    ours, theirs = (torch.autograd.grad(f(x, dim=1, stable=True).values, x, upstream)[0] for f in (sort, torch.sort))
    assert ours.equal(theirs)


@pytest.mark.parametrize("length", [200_000, 3_000_000])
def test_segments_of_every_size(length):
    lengths = torch.cat(
        [torch.tensor([0, 511, 512, 513, 4096, 4097, 12_289, 70_000]), torch.zeros(5000), torch.rand(length) ** -0.9]
    )
    ends = lengths.clamp(max=length).long().cumsum(0)
    x = any_bits(length, torch.float32).cuda()
    for offsets in (
        ends[ends <= length],
        random_offsets(length, length // 900, torch.int32),
        random_offsets(length, 2),
    ):
        check(CUDA, x, offsets=offsets, kernel="segments")
    check(CUDA, x.view(-1, 2), 0, True, random_offsets(length // 2, 500), kernel="segments")


def test_graph_replays_take_other_paths():
    x = below(1, LONG)
    sort(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = sort(x)
    for generate in HOSTILE.values():
        x.copy_(generate(LONG))
        graph.replay()
        assert all(map(torch.equal, result, x.sort(stable=True)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int64], ids=str)
def test_peak_memory(dtype):
    x = below(10**9, 2**24).to(dtype)
    assert extra_memory(lambda: sort_values(x)) <= 2.05 * x.nbytes
    assert extra_memory(lambda: sort(x)) <= extra_memory(lambda: x.sort(stable=True))
