"""Gets a call its CUDA kernels: those that it lacks now, side by side, and those of other sizes in the background."""

import logging
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor

from gpuprims.runtime.backend import preference
from gpuprims.runtime.compiler import background, cache
from gpuprims.runtime.compiler.fallback import BuildError, fall_back
from gpuprims.runtime.compiler.spec import Build, BuildSpec
from gpuprims.runtime.dispatch.plan import Plan
from gpuprims.runtime.dispatch.preparation import dry_run_gpu
from gpuprims.runtime.dispatch.recording import Call
from gpuprims.runtime.dispatch.registry import possible_builds
from gpuprims.runtime.torch_internals import is_in_backward_pass

logger = logging.getLogger("gpuprims")


class NotBuiltError(Exception):
    """For a caller that would rather do without the call than wait, or take a slower backend."""


class _Caller(threading.local):
    will_wait = True


caller = _Caller()
_requested: set[Hashable] = set()


def with_kernels(make_plan: Callable[[], Plan], title: str, kind: Hashable) -> Plan:
    """Makes a plan, and makes it again after each round of builds, since a failure changes the choice of kernels.

    Calls of one `kind` differ only in their sizes.
    """
    while True:
        plan = make_plan()
        builds = [] if dry_run_gpu.get() else [build for call in plan.call.walk() for build in call.builds]
        missing = list(dict.fromkeys(build for build in builds if not cache.find(build)))
        if not missing:
            break
        try:
            _build(plan.call, missing, title, kind)
        except BuildError as error:
            fall_back(error, preference.backend)
    if builds:
        _request_other_sizes(plan.call, kind, builds)
    if not caller.will_wait and plan.call.backend != "cuda":
        raise NotBuiltError
    return plan


def _build(call: Call, missing: list[Build], title: str, kind: Hashable) -> None:
    cache.require_buildable()
    # What the background has failed to build is built here, where the failure is reported.
    if not caller.will_wait and background.request([build.alone for build in missing], is_urgent=True):
        _request_other_sizes(call, kind, missing)
        raise NotBuiltError
    assert call.problem is not None
    dtype = next(spec.dtype for spec in call.problem.inputs + call.problem.outputs if spec)
    message = "gpuprims: building %s for %s%s. This takes a few seconds, once; the kernels are kept in %s"
    purpose = ", for a backward pass" if is_in_backward_pass() else ""
    logger.warning(message, title, str(dtype).removeprefix("torch."), purpose, cache.directory())
    with ThreadPoolExecutor(len(missing)) as pool:
        try:
            loaded = pool.map(_load_as, [preference.backend] * len(missing), missing)
        except RuntimeError:  # a pool takes no work once the main thread has ended
            loaded = map(_load_as, [preference.backend] * len(missing), missing)
        list(loaded)


def _load_as(backend: str, build: Build) -> None:
    preference.backend = backend  # of this new thread; only a backend that was asked for is tried after a failure
    cache.load(build)


def _request_other_sizes(call: Call, kind: Hashable, builds: list[Build]) -> None:
    """Listing them takes milliseconds, so it is done once for each kind of call and the units that it needs."""
    key = (call.name, kind, *(build.unit for build in builds))
    if background.max_jobs() and key not in _requested:
        _requested.add(key)
        background.request([part for unit in possible_builds([call], builds[0].unit.gpu) for part in _parts_of(unit)])


def _parts_of(unit: BuildSpec) -> list[BuildSpec]:
    """Slow variants are ready sooner one by one, on several cores."""
    if unit.has_slow_variants and not cache.is_built(unit):
        return [Build(unit, variant).alone for variant in unit.variants]
    return [unit]
