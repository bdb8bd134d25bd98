"""Launches rows.cu."""

from gpuprims.runtime.architecture import KIB, VECTOR_BYTES, Gpu
from gpuprims.runtime.cuda import BOTH
from gpuprims.runtime.problem import Launch
from gpuprims.scan.cuda.tiles import TileShape, prepare_tiles, thread_items
from gpuprims.scan.policy import Rows
from gpuprims.scan.problem import Scan


def declines(problem: Scan, policy: Rows, gpu: Gpu) -> str | None:
    if VECTOR_BYTES // min(problem.array_sizes) * problem.item_bytes * policy.threads > gpu.shared_bytes - 2 * KIB:
        return "a vector of each array for each thread does not fit shared memory"
    return "the scanned dimension is not the innermost" if problem.inner > 1 else None


def prepare(problem: Scan, policy: Rows, gpu: Gpu) -> Launch:
    def items_for(slopes_vary: bool, is_small: bool) -> int:
        return thread_items(
            problem, slopes_vary, policy, gpu, policy.small_thread_bytes if is_small else policy.thread_bytes
        )

    def shape_of(slopes_vary: bool, is_small: bool) -> TileShape:
        return TileShape(max(items_for(slopes_vary, is_small), VECTOR_BYTES // min(problem.array_sizes)))

    is_small = problem.outer * problem.length <= policy.threads**2 * items_for(bool(problem.slopes_vary), True)
    is_heavy = problem.has_pair_state and max(problem.value_bytes, problem.outputs[-1].dtype.itemsize) >= 8
    return prepare_tiles(__file__, problem, policy, gpu, 1, shape_of, is_small, BOTH, is_heavy)
