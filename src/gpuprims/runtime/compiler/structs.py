"""C structs that Python fills. The compiler checks each field's name, offset and size against the kernel's own."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

# A field's width in bytes, the (name, Layout) pairs of a struct, or the (length, Layout) of an array.
Layout = int | tuple[Any, ...]


class Struct:
    """Fields in the order of their declaration: integers of `field_bytes`, Structs, or sequences of either."""

    def __init__(self, field_bytes: int = 8, /, **fields: "int | Struct | Sequence[int | Struct]") -> None:
        self.field_bytes, self.fields = field_bytes, fields

    @property
    def layout(self) -> Layout:
        return tuple([(name, self._layout_of(value)) for name, value in self.fields.items()])

    def pack(self) -> bytes:
        return self._pack(self.fields.values())

    def _layout_of(self, value: Any) -> Layout:
        if isinstance(value, int):
            return self.field_bytes
        return value.layout if isinstance(value, Struct) else (len(value), self._layout_of(value[0]))

    def _pack(self, values: Iterable[Any]) -> bytes:
        size, packed = self.field_bytes, b""
        for value in values:
            if isinstance(value, int):
                packed += value.to_bytes(size, "little", signed=value < 0)
            else:
                packed += value._pack(value.fields.values()) if isinstance(value, Struct) else self._pack(value)
        return packed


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
