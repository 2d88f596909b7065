"""The stored form of a record: the JSON values of a dataclass, as pydantic writes and reads them."""

from functools import cache
from types import GenericAlias
from typing import Any, ClassVar, Self

from pydantic import ConfigDict, TypeAdapter


@cache
def _reader(record_type: type) -> TypeAdapter[Any]:
    return TypeAdapter(record_type)


@cache
def _writer(record_type: type) -> TypeAdapter[Any]:
    """Writes a list, since only an adapter's own config reaches values typed Any, and a dataclass may not have one."""
    listed: Any = GenericAlias(list, record_type)
    return TypeAdapter(listed, config=ConfigDict(ser_json_inf_nan="constants"))


class JsonRecord:
    """A base for dataclasses that are stored as JSON, with one key for each field.

    Tuples are stored as lists and enums as their values. NaN and infinity stay what they are, since null means
    "not measured". An unknown key raises a ValueError, since dropping what a later release stored could go unnoticed.
    """

    __pydantic_config__: ClassVar[ConfigDict] = ConfigDict(extra="forbid", ser_json_inf_nan="constants")

    def to_json(self) -> dict[str, Any]:
        return _writer(type(self)).dump_python([self], mode="json", by_alias=True)[0]

    @classmethod
    def from_json(cls, values: Any) -> Self:
        return _reader(cls).validate_python(values)
