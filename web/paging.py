"""One page of a list."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Query

T = TypeVar("T")


@dataclass(frozen=True)
class Window:
    offset: Annotated[int, Query(ge=0)] = 0
    limit: Annotated[int, Query(ge=1, le=1000)] = 50

    def of(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.offset : self.offset + self.limit]

    def page(self, rows: Sequence[Any], total: int) -> dict[str, Any]:
        """`rows` are those of this window. `next` is the offset of the following one."""
        following = self.offset + self.limit
        return {
            "items": rows,
            "total": total,
            "offset": self.offset,
            "limit": self.limit,
            "next": following if following < total else None,
        }


Paged = Annotated[Window, Depends()]
