"""C structs that Python fills. The compiler checks each field's name, offset and size against the kernel's own."""

import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gpuprims.runtime.symbolic import Size, opaque

# A field's width in bytes, the (name, Layout) pairs of a struct, or the (length, Layout) of an array.
Layout = int | tuple[Any, ...]

_NUMBER = (int, Size)
_FORMATS = {4: "I", 8: "Q"}  # by bytes


class Struct:
    """Fields in the order of their declaration: unsigned integers of `field_bytes`, Structs, or sequences of either."""

    def __init__(self, field_bytes: int = 8, /, **fields: "int | Struct | Sequence[int | Struct]") -> None:
        self.field_bytes, self.fields = field_bytes, fields

    @property
    def layout(self) -> Layout:
        return tuple([(name, self._layout_of(value)) for name, value in self.fields.items()])

    def pack(self) -> bytes:
        formats, numbers = zip(*self._numbers(self), strict=True)
        return _packer("".join(formats))(*numbers)

    def _layout_of(self, value: Any) -> Layout:
        if isinstance(value, _NUMBER):
            return self.field_bytes
        return value.layout if isinstance(value, Struct) else (len(value), self._layout_of(value[0]))

    def _numbers(self, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, _NUMBER):
            yield _FORMATS[self.field_bytes], value
        else:
            owner, parts = (value, value.fields.values()) if isinstance(value, Struct) else (self, value)
            for part in parts:
                yield from owner._numbers(part)


@functools.cache
def _packer(formats: str) -> Callable[..., bytes]:
    return opaque(struct.Struct(f"<{formats}").pack)


def _is_array(layout: Layout) -> bool:
    return isinstance(layout, tuple) and isinstance(layout[0], int)


def _size(layout: Layout) -> int:
    if isinstance(layout, int):
        return layout
    return layout[0] * _size(layout[1]) if _is_array(layout) else sum(_size(field) for _, field in layout)


def layout_assertions(type_name: str, layout: Layout, path: str = "", offset: int = 0) -> Iterator[str]:
    """Static assertions that the C++ struct, or its member at `path`, has this layout."""
    member, label = f"std::declval<{type_name}>(){path}", type_name + path
    yield f'static_assert(sizeof({member}) == {_size(layout)}, "the size of {label}");'
    if isinstance(layout, int):
        yield f'static_assert(offsetof({type_name}, {path[1:]}) == {offset}, "the offset of {label}");'
        yield f'static_assert(gpuprims::binding::kIsInteger<decltype({member})>, "the type of {label}");'
    elif _is_array(layout):
        yield from layout_assertions(type_name, layout[1], f"{path}[0]", offset)
    else:
        for name, field in layout:
            yield from layout_assertions(type_name, field, f"{path}.{name}", offset)
            offset += _size(field)
