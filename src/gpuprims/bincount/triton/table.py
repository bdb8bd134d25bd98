"""The size and kind of a program's table of private bins."""

from typing import NamedTuple

from gpuprims.bincount.policy import TABLE_WORDS, Histograms
from gpuprims.bincount.problem import Count
from gpuprims.runtime.architecture import WARP_SIZE
from gpuprims.runtime.problem import next_power_of_two
from gpuprims.runtime.symbolic import pin, sym_max


class Table(NamedTuple):
    slots: int  # 0 for no table
    is_cache: bool


def plan_table(problem: Count, policy: Histograms, words: int) -> Table:
    """For bins of that many words."""
    if problem.items < policy.min_private_items:
        return Table(0, True)
    bins, max_slots = problem.possible_bins, TABLE_WORDS // next_power_of_two(words)
    if bins > max_slots:
        return Table(TABLE_WORDS // next_power_of_two(words + 1), True)
    return Table(pin(next_power_of_two(sym_max(bins, WARP_SIZE * policy.warps))), False)
