"""What an item of a group kernel knows and does: its position, local memory and barriers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

Triple: TypeAlias = tuple[int, int, int]
Combine: TypeAlias = Callable[[list[Any]], Sequence[Any]]


class Item(Protocol):
    """One item of a group kernel, as the interpreter presents it to the words."""

    local_id: Triple
    group_id: Triple
    local_size: Triple
    num_groups: Triple

    def local_array(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """The array that the whole group gets from this call."""

    def barrier(self) -> None:
        """Wait for the group, and order its accesses to memory."""

    def meet(self, word: str, value: object, combine: Combine) -> Any:
        """Wait for the group. `combine` maps all its values to all its results, in flat order."""


running_item: ContextVar[Item] = ContextVar("running_item")


def this_item(word: str) -> Item:
    """The item that the interpreter is running."""
    item = running_item.get(None)
    if item is None:
        raise RuntimeError(
            f"tg.{word} has a meaning only inside a group kernel, launched as "
            'kernel[groups, size](...). To step through one in Python, use tg.on("debug").'
        )
    return item


def _along(triple: Triple, d: int) -> int:
    if d not in (0, 1, 2):
        raise ValueError(f"a dimension is 0, 1 or 2, not {d!r}")
    return triple[d]


def global_id(d: int) -> int:
    """This item's position in the whole launch along dimension `d`. Dimension 0 is fastest."""
    item = this_item("global_id")
    return _along(item.group_id, d) * item.local_size[d] + item.local_id[d]


def local_id(d: int) -> int:
    """This item's position in its group along dimension `d`."""
    return _along(this_item("local_id").local_id, d)


def group_id(d: int) -> int:
    """The position of this item's group in the launch along dimension `d`."""
    return _along(this_item("group_id").group_id, d)


def global_size(d: int) -> int:
    """The number of items in the whole launch along dimension `d`."""
    item = this_item("global_size")
    return _along(item.num_groups, d) * item.local_size[d]


def local_size(d: int) -> int:
    """The number of items in a group along dimension `d`. It is known at compile time."""
    return _along(this_item("local_size").local_size, d)


def num_groups(d: int) -> int:
    """The number of groups in the launch along dimension `d`."""
    return _along(this_item("num_groups").num_groups, d)


def local_array(shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An array shared by the items of a group. It starts unset; `shape` is a compile-time value."""
    return this_item("local_array").local_array(shape, dtype)


def barrier() -> None:
    """Wait until the whole group is here. Each item then sees what the others wrote before."""
    this_item("barrier").barrier()


def fence() -> None:
    """Make this item's earlier writes visible to all groups before any of its later ones."""
