"""The promises that only a GPU can test."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from calls import CALLS, each_call
from filelock import FileLock
from support import HAS_GPU, assert_equal, assert_same_bits, bits, run_python

import gpuprims
from gpuprims import bincount, compact, scan, segment_reduce, select, sort, vectoradd

SIZE = 1_000_003
HUGE = 2**31 + 12_345


def data_for(backend, call):
    """The most items that this backend takes itself."""
    x = torch.randn(SIZE, device="cuda")
    x = x if gpuprims.explain(call, x).backend == backend.name else x[:4000]
    assert gpuprims.explain(call, x).backend == backend.name
    return x


@pytest.mark.all_cases
@each_call
def test_same_bits_while_another_stream_competes(gpu_backend, call, pytestconfig):
    x = data_for(gpu_backend, call).requires_grad_()
    noise, side = torch.randn(1024, 1024, device="cuda"), torch.cuda.Stream()

    def run():
        result = call(x)
        return torch.cat([result.detach(), *torch.autograd.grad(result, x, result.detach())])

    expected, differences = bits(run()), []
    for _ in range(1000 if pytestconfig.option.stress else 10):
        with torch.cuda.stream(side):
            noise @ noise
        differences.append((bits(run()) != expected).any())
    assert not torch.stack(differences).any()


@pytest.mark.all_cases
@each_call
def test_graph_capture_and_replay(gpu_backend, call):
    x, graph = data_for(gpu_backend, call), torch.cuda.CUDAGraph()
    call(x)
    with torch.cuda.graph(graph):  # which also refuses any host-device synchronisation
        result = call(x)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert_same_bits(result, call(x))


@pytest.mark.all_cases
@each_call
def test_one_plan_serves_any_alignment(gpu_backend, call):
    x = data_for(gpu_backend, call).mul(64).round() / 64  # so that long sums are exact in any order
    shifted = torch.cat([x[:1], x])[1:]
    expected = call(x)
    for items in (shifted, x, shifted):
        torch.testing.assert_close(call(items), expected, equal_nan=True)


@pytest.mark.gpu
@pytest.mark.parametrize("program", ["beside_a_waiting_kernel", "on_few_multiprocessors"])
@pytest.mark.all_cases
def test_kernels_finish_when_few_of_their_blocks_can_run(program):
    run_python(f"import crowding; crowding.{program}()", GPUPRIMS_BACKEND="cuda")


def test_no_kernel_is_launched_cooperatively():
    sources = [path.read_text() for path in Path(gpuprims.__file__).parent.rglob("*.cu*")]
    assert sources
    assert not any(
        re.search("cooperative_groups|LaunchAttributeCooperative|LaunchCooperative", text) for text in sources
    )


def test_threads_on_their_own_streams(gpu_backend):
    inputs = {call: data_for(gpu_backend, call) for call in CALLS.values()}
    expected = [call(x) for call, x in inputs.items()]
    torch.cuda.synchronize()

    def work(_):
        with gpuprims.use_backend(gpu_backend.name), torch.cuda.stream(torch.cuda.Stream()):
            return all(
                call(x * 1).equal(known)
                for _ in range(3)
                for (call, x), known in zip(inputs.items(), expected, strict=True)
            )

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))


def test_out_of_memory_is_torchs_error_and_harmless(gpu_backend):
    one = torch.ones(1, device="cuda")
    for call in (scan.cumsum, sort.sort_values, lambda x: vectoradd.add(x, x)):
        with pytest.raises(torch.OutOfMemoryError):
            call(one.expand(2**38))
        assert gpu_backend.run(call, one).shape == (1,)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@each_call
def test_a_device_that_is_not_the_current_one(gpu_backend, call):
    x = data_for(gpu_backend, call)
    assert_same_bits(call(x.to("cuda:1")), call(x))
    assert torch.cuda.current_device() == 0


MALFORMED = {
    "scan": "gpuprims.scan.cumsum(x, offsets=offsets)",
    "scan_lines": "gpuprims.scan.cumsum(x[:4000].view(20, 200), 0, offsets=offsets)",
    "sort": "gpuprims.sort.sort(x[:4000], offsets=offsets)",
    "segment_rows": "gpuprims.segment_reduce.segment_reduce(x.view(2, -1), 'sum', offsets=offsets, axis=1)",
    "segment_reduce": "gpuprims.segment_reduce.segment_reduce(x, 'sum', offsets=offsets)",
}


@pytest.mark.parametrize(
    ("primitive", "offsets"),
    [
        ("scan", [0, 9, 8]),
        ("scan_lines", [0, 21]),
        ("sort", [-1, 3]),
        ("sort", [4000, 0, 4000, 0, 4001]),
        ("segment_rows", [9, 25_001]),
        ("segment_rows", [[9, 25_001], [9, 10]]),
        ("segment_rows", [[0, 9], [-1, 9]]),
        ("segment_reduce", [0, 50_001]),
        ("segment_reduce", [0, 40_000, 9, 50_000]),
    ],
)
def test_malformed_offsets_fail_an_assertion(gpu_backend, primitive, offsets):
    code = f"import torch, gpuprims; x, offsets = torch.ones(50_000).cuda(), torch.tensor({offsets}).cuda()\n"
    process = run_python(
        f"{code}{MALFORMED[primitive]}; torch.cuda.synchronize()", False, GPUPRIMS_BACKEND=gpu_backend.name
    )
    assert process.returncode
    assert "offsets must not decrease" in process.stdout + process.stderr


def test_overflowing_lengths_fail_an_assertion(gpu_backend):
    code = "import torch, gpuprims; gpuprims.scan.lengths_to_offsets(torch.full((9,), 2**30).int().cuda()).cpu()"
    process = run_python(code, check=False, GPUPRIMS_BACKEND=gpu_backend.name)
    assert process.returncode
    assert "total must fit" in process.stdout + process.stderr


@pytest.mark.parametrize("primitive", MALFORMED)
@pytest.mark.parametrize("offsets", [[0, 9, 8], [-1, 3], [0, 4001]])
def test_malformed_offsets_raise_on_the_cpu(primitive, offsets):
    with pytest.raises(RuntimeError, match="offsets must not decrease"):
        eval(MALFORMED[primitive], {"gpuprims": gpuprims, "x": torch.ones(4000), "offsets": torch.tensor(offsets)})


@pytest.mark.parametrize(
    ("ids", "are_sorted", "message"),
    [
        ([0, 2], False, "must lie in"),
        ([-1, 0], True, "must lie in"),
        ([0] * 3000 + [2], True, "must lie in"),
        ([0] * 3000 + [2], False, "must lie in"),
        ([1, 0], True, "must not decrease"),
    ],
    ids=["high", "low and sorted", "long and sorted", "long", "unsorted"],
)
def test_malformed_indices(ids, are_sorted, message):
    options = f"indices=ids, num_segments=2, indices_are_sorted={are_sorted}"
    call = f"gpuprims.segment_reduce.segment_reduce(ids * 1.0, 'sum', {options})"
    with pytest.raises(RuntimeError, match=message):
        eval(call, {"gpuprims": gpuprims, "ids": torch.tensor(ids)})
    if HAS_GPU:
        process = run_python(f"import torch, gpuprims; ids = torch.tensor({ids}).cuda(); {call}.cpu()", False)
        assert process.returncode
        assert message in process.stdout + process.stderr


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("segment_reduce(x, 'sum', offsets=ints(0, 5000), gather=bad)", "gather must lie in"),
        ("segment_reduce(x, 'sum', offsets=ints(0, 9), gather=bad)", "gather must lie in"),
        ("segment_reduce(x, 'sum', offsets=ints(0, 9), gather=bad[-9:])", "gather must lie in"),
        ("segment_reduce(x, 'sum', offsets=ints(0, 4000, 9, 5000))", "offsets must not decrease"),
        ("segment_reduce(x, 'sum', indices=bad, num_segments=9)", "indices must lie in"),
        ("segment_reduce(x, 'sum', indices=bad, num_segments=9, ignore_index=-2)", "indices must lie in"),
        ("cumsum(x.flatten(), offsets=(bad + 1).repeat(9))", "offsets must not decrease"),
        ("topk(x.flatten(), 2, offsets=ints(0, 40_000, 9))[0]", "offsets must not decrease"),
        ("top_p_mask(bad.float(), 0.5)", "probs must not be negative"),
        ("segment_expand(x, indices=bad)", "indices must lie in"),
        ("segment_expand(x[:3], offsets=ints(0, 4000, 9, 5000))", "offsets must not decrease"),
    ],
)
def test_malformed_graphs_and_selections_fail_an_assertion(gpu_backend, call, message):
    code = (
        "import torch; from gpuprims.segment_reduce import *; from gpuprims.select import *\n"
        "from gpuprims.scan import cumsum\n"
        "ints = lambda *values: torch.tensor(values).cuda()\n"
        f"x, bad = torch.ones(5000, 16).cuda(), ints(*[0] * 4999, -1); {call}.cpu()"
    )
    process = run_python(code, check=False, GPUPRIMS_BACKEND=gpu_backend.name)
    assert process.returncode
    assert message in process.stdout + process.stderr


@pytest.fixture
def huge(gpu_backend, tmp_path_factory):
    """Over 2^31 bytes of ones, for one test worker at a time."""
    if torch.cuda.get_device_properties(0).total_memory < 64 * 2**30:
        pytest.skip("needs 64 GiB of GPU memory")
    with FileLock(tmp_path_factory.getbasetemp().parent / "huge.lock"):
        yield torch.ones(HUGE, dtype=torch.uint8, device="cuda")
        torch.cuda.empty_cache()


def test_huge_add(huge):
    huge[-1] = 5
    assert vectoradd.add(huge, huge)[-2:].tolist() == [2, 10]
    assert vectoradd.add(huge[: 2**31 - 1], 2)[-1] == 3
    square = huge[-(46341**2) :].view(46341, 46341)
    assert vectoradd.add(square, square.t())[-1, -2:].tolist() == [2, 10]
    assert vectoradd.add(square, square[-1])[-2:, -1].tolist() == [6, 10]


def test_huge_scan(huge):
    assert scan.cumsum(huge, dtype=torch.int32)[[2**31 - 2, -1]].tolist() == [2**31 - 1, HUGE - 2**32]
    rows = huge[: HUGE // 7 * 7].view(-1, 7)
    assert_equal(scan.cumsum(rows, dtype=torch.uint8, reverse=True)[[0, -1]], [[7, 6, 5, 4, 3, 2, 1]] * 2)
    columns = huge[: HUGE // 3 * 3].view(-1, 3)
    assert_equal(scan.cumsum(columns, 0, dtype=torch.uint8)[-1], [len(columns) % 256] * 3)
    assert_equal(scan.cumsum(columns.view(3, -1), 0, dtype=torch.uint8)[:, -1], [1, 2, 3])


def test_huge_ragged_scan(huge):
    offsets = torch.tensor([5, 2**31 - 1, 2**31 + 1], device="cuda")
    result = scan.cumsum(huge, dtype=torch.uint8, offsets=offsets)
    assert result[[4, 5, 2**31 - 1, 2**31, 2**31 + 1, 2**31 + 2]].tolist() == [5, 1, 1, 2, 1, 2]


@pytest.mark.gpu
@pytest.mark.parametrize("gpu_backend", ["cuda"], indirect=True)
@pytest.mark.parametrize(("count", "kernel"), [(2**31 - 1, "radix"), (2**31, "long_rows")])
def test_huge_16_bit_keys_with_values(huge, count, kernel):
    keys, values = huge[:count].short(), huge[:count]
    keys[-1], keys[5], values[-1], values[5] = -300, 300, 7, 9
    assert gpuprims.explain(sort.sort_by_key, keys, values).kernel.endswith(kernel)
    ends = [each[[0, 1, -2, -1]].tolist() for each in sort.sort_by_key(keys, values)]
    assert ends == [[-300, 1, 1, 300], [7, 1, 1, 9]]


def test_huge_cummax(huge):
    huge[-3] = 2
    assert scan.cummax(huge).indices[[5, -4, -1]].tolist() == [5, HUGE - 4, HUGE - 3]


def test_huge_sort(huge):
    huge[-1], huge[5] = 0, 2
    assert sort.sort_values(huge)[[0, 1, -2, -1]].tolist() == [0, 1, 1, 2]
    rows = huge[HUGE % 7 :].view(-1, 7)
    assert sort.sort_values(rows)[-1].tolist() == [0, 1, 1, 1, 1, 1, 1]


@pytest.mark.gpu
@pytest.mark.parametrize("gpu_backend", ["cuda"], indirect=True)
def test_huge_distribution_sort(huge):
    keys = torch.empty(HUGE, dtype=torch.int32, device="cuda").random_(-(2**31), 2**31)
    result = sort.sort_values(keys)
    assert (result[1:] >= result[:-1]).all()
    for x in (keys, result):  # a checksum that ignores order
        x[0] = torch.stack([(part * (part + 1)).sum(dtype=torch.int32) for part in x.split(2**28)]).sum(
            dtype=torch.int32
        )
    assert keys[0] == result[0]


@pytest.mark.gpu
@pytest.mark.parametrize("gpu_backend", ["cuda"], indirect=True)
def test_huge_positions(huge):
    huge[-1], huge[5] = 0, 2
    assert sort.argsort(huge)[[0, 1, 6, -2, -1]].tolist() == [HUGE - 1, 0, 6, HUGE - 2, 5]


@pytest.mark.gpu
@pytest.mark.parametrize("gpu_backend", ["cuda"], indirect=True)
def test_huge_selection(huge):
    rows = huge[: HUGE // 3 * 3].view(3, -1)
    rows[2, [5, -1]] = 2
    assert select.topk(rows, 3).indices[2].tolist() == [5, rows.shape[1] - 1, 0]
    assert select.topk(huge[-(2**31) :], 1, largest=False).indices == 0
    assert select.kthvalue(huge[-(2**31) :], 2**31).values == 2
    assert select.median(rows, 1).indices[0] == (rows.shape[1] - 1) // 2


def test_huge_bincount(huge):
    assert bincount.bincount(torch.cat([huge, huge])).tolist() == [0, 2 * HUGE]
    assert bincount.bincount(huge, huge, length=2).tolist() == [0, HUGE]
    assert bincount.bincount(huge[1:].view(-1, 2), length=2, dim=0).tolist() == [[0, 0], [HUGE // 2] * 2]


def test_huge_histogram(huge):
    huge[-1] = 3
    assert [each.tolist() for each in bincount.histogram(huge, 2)] == [[HUGE - 1, 1], [1, 2, 3]]


def test_huge_compaction(huge):
    huge[[5, -2]] = 2
    assert compact.nonzero(huge, size=1)[1] == HUGE
    assert compact.nonzero((huge == 2)[1:].view(2, -1)).tolist() == [[0, 4], [1, HUGE // 2 - 2]]
    assert compact.compress(huge, huge == 1).count_nonzero() == HUGE - 2
    _, counts, first, _ = compact.unique_consecutive(huge, return_counts=True, return_index=True, size=5)
    assert (counts.tolist(), first.tolist()) == ([5, 1, HUGE - 8, 1, 1], [0, 5, 6, HUGE - 2, HUGE - 1])
    assert compact.unique(huge, return_counts=True)[1].tolist() == [HUGE - 2, 2]


def test_huge_segments(huge):
    offsets = torch.tensor([1, HUGE - 5, HUGE], device="cuda")
    assert segment_reduce.segment_reduce(huge, "sum", offsets=offsets).tolist() == [HUGE - 6, 5]
    huge[[HUGE - 9, HUGE - 2]] = 2
    assert segment_reduce.segment_reduce(huge, "argmax", offsets=offsets).tolist() == [HUGE - 9, HUGE - 2]
    data = huge.half().requires_grad_()
    segment_reduce.segment_reduce(data, "sum", offsets=offsets).backward(data.new_tensor([2, 3]))
    assert data.grad[[0, 1, HUGE - 6, HUGE - 5, -1]].tolist() == [0, 2, 2, 3, 3]


def test_huge_outer_rows_of_segments(huge):
    rows, length = huge[: HUGE // 3 * 3].view(3, -1), HUGE // 3
    offsets = torch.tensor([1, length - 5, length], device="cuda")
    rows[2, [7, -2]] = 2
    positions = segment_reduce.segment_reduce(rows, "argmax", offsets=offsets, axis=1)
    assert positions.tolist() == [[1, length - 5], [1, length - 5], [7, length - 2]]
    data = rows.half().requires_grad_()
    segment_reduce.segment_reduce(data, "sum", offsets=offsets, axis=1).backward(data.new_tensor([[2, 3]] * 3))
    assert data.grad[2, [0, 1, -6, -5, -1]].tolist() == [0, 2, 2, 3, 3]


def test_huge_gathered_rows(huge):
    table = huge[: HUGE // 64 * 64].view(-1, 64)
    table[-1] = 2
    gather = torch.tensor([0, len(table) - 1], device="cuda").repeat(5000)
    sums = segment_reduce.segment_reduce(table, "sum", gather=gather, offsets=gather.new_tensor([0, 1, 10_000]))
    assert sums[:, -1].tolist() == [1, 14_999]
    whole = segment_reduce.segment_reduce(table, "sum", offsets=gather.new_tensor([0, len(table)]))
    assert whole[0, -1] == len(table) + 1
    assert segment_reduce.segment_expand(table, indices=gather)[:2, -1].tolist() == [1, 2]
