"""Picks sample calls for each kernel, and compiles them for a GPU that is not here."""

import functools
import itertools
from collections import defaultdict
from typing import NamedTuple

import torch
from calls import SAMPLES
from dry_run import without_a_gpu

import gpuprims
from gpuprims.runtime.architecture import MODELS, describe_gpu
from gpuprims.runtime.dispatch.recording import Call
from gpuprims.runtime.samples import load_samples

BLOCK_REGISTERS = 65536  # on every architecture
MULTIPROCESSORS = 100
MANY_CASES, CASE_STEP = 100, 3  # of so many cases, each dtype lists every third
# These lie on both sides of sm_90's features, and have the least shared memory: what fits there fits on all.
SMALLEST_MODELS = ["sm_89", "sm_120"]
DEALING_ORDER = SMALLEST_MODELS + [model for model in MODELS if model not in SMALLEST_MODELS]
SMALLEST_GPU = describe_gpu(*MODELS[SMALLEST_MODELS[0]], MULTIPROCESSORS)


class Pick(NamedTuple):
    """One of the calls that a sample's case makes. It prints as Python, so another process can be given it."""

    kernel: str
    sample: str
    case: int
    dtype: torch.dtype
    position: int  # in the record


class Reached(NamedTuple):
    pick: Pick
    call: Call
    features: frozenset


def _extreme_dtypes(sample):
    """Its narrowest and widest integers, and a float of each width."""
    narrow = [dtype for dtype in (torch.bool, torch.uint8) if dtype in sample.dtypes][:1]
    others = (torch.int64, torch.bfloat16, torch.float32, torch.float64, torch.complex128)
    return narrow + [dtype for dtype in others if dtype in sample.dtypes]


def _features(call):
    """What selects other code in a kernel: its op, policy, operator or formula, and a CUDA build's flags and types."""
    values = [getattr(call.problem, field, None) for field in ("operator", "formula")]
    features = {call.name, call.policy, *[str(getattr(value, "name", value)) for value in values]}
    for name, value in (parameter for build in call.builds for parameter in build.unit.parameters + build.variant):
        if isinstance(value, (bool, str)):
            features.add((name, str(value).partition("<")[0]))
    return frozenset(features)


@functools.cache
def _reached(primitive, backend):
    """By kernel. Nested calls are left out, since the samples of their own primitive reach the same kernels."""
    reached = defaultdict(list)
    with gpuprims.use_backend(backend):
        for sample in load_samples(primitive):
            step = 1 if len(sample.cases) < MANY_CASES else CASE_STEP
            for (at, case), (turn, dtype) in itertools.product(
                enumerate(sample.cases), enumerate(_extreme_dtypes(sample))
            ):
                if (at + turn) % step:
                    continue
                for position, call in enumerate(sample.list_calls(case, dtype, SMALLEST_GPU)):
                    if call.depth == 0:
                        pick = Pick(call.kernel, sample.name, at, dtype, position)
                        reached[call.kernel].append(Reached(pick, call, _features(call)))
    return reached


def _tensors(call):
    return [spec for spec in call.problem.inputs + call.problem.outputs if spec is not None]


def _width(reached):
    """Floats count as the wider, since they take the larger states."""
    dtype = reached.pick.dtype
    return dtype.itemsize, sum(spec.dtype.itemsize for spec in _tensors(reached.call)), dtype.is_floating_point


def _choose(kernel, exhaustive):
    """Its widest call, and if exhaustive, its narrowest and enough others to show each of its features."""
    primitive, backend, name = kernel.split(".")
    candidates = _reached(primitive, backend)[kernel]
    if backend == "cuda" and not exhaustive:  # its widest call may launch only another kernel's source
        candidates = [each for each in candidates if name in {build.unit.source.stem for build in each.call.builds}]
    assert candidates, f"no sample reaches {kernel}"
    # Of equals the first is taken: one that nests little, and is far above the sizes that smaller kernels take.
    candidates.sort(key=lambda each: (len(each.call.children), -max(spec.numel for spec in _tensors(each.call))))
    if not exhaustive:
        return [max(candidates, key=_width)]
    chosen = [min(candidates, key=_width), max(candidates, key=_width)]
    unseen = {feature for each in candidates for feature in each.features} - chosen[0].features - chosen[1].features
    while unseen:
        chosen.append(max(candidates, key=lambda each: (len(each.features & unseen), _width(each))))
        unseen -= chosen[-1].features
    return chosen


def deal_picks(kernels, exhaustive):
    """By model. Each kernel gets every model if exhaustive, and otherwise the two smallest take turns."""
    by_model = defaultdict(list)
    for turn, kernel in enumerate(kernels):
        chosen = _choose(kernel, exhaustive)
        models = DEALING_ORDER if exhaustive else [SMALLEST_MODELS[turn % len(SMALLEST_MODELS)]]
        count = max(len(chosen), len(models))
        for each, model in itertools.islice(zip(itertools.cycle(chosen), itertools.cycle(models)), count):
            by_model[model].append(each.pick)
    return by_model


def _compile(pick, gpu):
    sample = SAMPLES[pick.sample]

    def current_call():
        """The picked call, while it is the outermost that is running."""
        position = max(at for at, call in enumerate(calls) if call.depth == 0)
        return calls[position] if position == pick.position else None

    backend = pick.kernel.split(".")[1]
    with gpuprims.use_backend(backend), gpuprims.record_calls() as calls, without_a_gpu(gpu, current_call) as launches:
        sample.run_on_meta(sample.cases[pick.case], pick.dtype)
    assert calls[pick.position].kernel == pick.kernel, (pick, calls)
    assert launches, pick
    return launches


def main(picks_by_model):
    """Compiles all that each pick launches, and checks that it fits. Run it where Triton does not interpret."""
    for model, picks in picks_by_model:
        gpu = describe_gpu(*model, MULTIPROCESSORS)
        for pick in picks:
            for launch in _compile(pick, gpu):
                assert launch.shared_bytes <= gpu.shared_bytes, (launch, pick, gpu)
                assert launch.threads * launch.registers <= BLOCK_REGISTERS, (launch, pick, gpu)
