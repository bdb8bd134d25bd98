"""A program's own bins in shared memory, whose atomics are many times faster than global ones.

Triton has no words for shared memory, so these functions are inline PTX, which its interpreter cannot run. The table
is a plane of SLOTS words for each word of a bin. With more bins than slots it is a direct-mapped cache: a last plane
holds tags, the first bin to reach a slot keeps it, and the others go to global memory. Frequent bins tend to be first.
"""

import triton
import triton.language as tl


@triton.jit
def _shared(INSTRUCTION: tl.constexpr, address: tl.tensor, value: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """In the instruction, $0 is the result, $1 the address and $2 the value."""
    CODE: tl.constexpr = f"{{.reg .pred p; setp.ne.b32 p, $3, 0; @p {INSTRUCTION};}}"
    operands = (address, tl.zeros_like(address) + value, tl.broadcast_to(mask, address.shape).to(tl.int32))
    return tl.inline_asm_elementwise(CODE, "=r,r,r,r", operands, tl.int32, is_pure=False, pack=1)


@triton.jit
def new_table(SLOTS: tl.constexpr, PLANES: tl.constexpr) -> tl.tensor:
    """The address of a table of zeros."""
    CODE: tl.constexpr = f"{{.shared .align 4 .b32 words[{SLOTS * PLANES}]; mov.u32 $0, words;}}"
    table = tl.inline_asm_elementwise(CODE, "=r", [], tl.int32, is_pure=False, pack=1)
    slot = tl.arange(0, SLOTS)
    for plane in tl.static_range(PLANES):
        _shared("st.shared.u32 [$1], $2", table + 4 * (plane * SLOTS + slot), 0, slot >= 0)
    tl.debug_barrier()
    return table


@triton.jit
def find_slots(
    table: tl.tensor, bins: tl.tensor, mask: tl.tensor, SLOTS: tl.constexpr, WORDS: tl.constexpr, IS_CACHE: tl.constexpr
) -> tl.tuple:
    """The address of each bin's first word, and whether the table holds the bin."""
    address = table + 4 * (bins & SLOTS - 1 if IS_CACHE else bins).to(tl.int32)
    if IS_CACHE:
        tag = (bins >> SLOTS.bit_length() - 1).to(tl.int32) + 1
        owner = _shared("atom.shared.cas.b32 $0, [$1], 0, $2", address + 4 * WORDS * SLOTS, tag, mask)
        mask &= (owner == 0) | (owner == tag)
    return address, mask


@triton.jit
def increment(address: tl.tensor, mask: tl.tensor) -> None:
    _shared("red.shared.add.u32 [$1], $2", address, 1, mask)


@triton.jit
def keep_larger(address: tl.tensor, value: tl.tensor, mask: tl.tensor) -> None:
    _shared("red.shared.max.u32 [$1], $2", address, value, mask)


@triton.jit
def add_to_three_words(address: tl.tensor, value: tl.tensor, mask: tl.tensor, SLOTS: tl.constexpr) -> None:
    """Adds an int64 to a 96-bit integer. The thread whose atomic overflows a word carries into the next.

    It is one statement, since Triton may repeat a statement whose result is used.
    """
    CODE: tl.constexpr = f"""{{.reg .pred p; .reg .b32 low, middle, high, old;
        setp.ne.b32 p, $3, 0; mov.b64 {{low, middle}}, $2; shr.s32 high, middle, 31;
        @p atom.shared.add.u32 old, [$1], low;
        add.cc.u32 old, old, low; addc.cc.u32 middle, middle, 0; addc.u32 high, high, 0;
        @p atom.shared.add.u32 old, [$1 + {4 * SLOTS}], middle;
        add.cc.u32 old, old, middle; addc.u32 high, high, 0; setp.ne.and.b32 p, high, 0, p;
        @p red.shared.add.u32 [$1 + {8 * SLOTS}], high;}}"""
    tl.inline_asm_elementwise(CODE, "=r,r,l,r", (address, value, mask.to(tl.int32)), tl.int32, is_pure=False, pack=1)


@triton.jit
def read_table(table: tl.tensor, SLOTS: tl.constexpr, WORDS: tl.constexpr, IS_CACHE: tl.constexpr) -> tl.tuple:
    """Each slot's bin, and its words. Those of an unused slot are 0."""
    tl.debug_barrier()
    slot = tl.arange(0, SLOTS)
    words: tl.tuple = ()
    for plane in tl.static_range(WORDS + IS_CACHE):
        words += (_shared("ld.shared.u32 $0, [$1]", table + 4 * (plane * SLOTS + slot), 0, slot >= 0),)
    return (words[WORDS] - 1).to(tl.int64) * SLOTS + slot if IS_CACHE else slot, words
