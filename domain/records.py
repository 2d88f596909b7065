"""The stored form of a record: the JSON values of a dataclass, as pydantic writes and reads them."""

from functools import cache
from typing import Any, Self

from pydantic import TypeAdapter


@cache
def _adapter(record_type: type) -> TypeAdapter[Any]:
    return TypeAdapter(record_type)


class JsonRecord:
    """A base for dataclasses that are stored as JSON, with one key for each field."""

    def to_json(self) -> dict[str, Any]:
        return _adapter(type(self)).dump_python(self, mode="json", by_alias=True)

    @classmethod
    def from_json(cls, values: Any) -> Self:
        return _adapter(cls).validate_python(values)
