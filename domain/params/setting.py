"""How a parameter is declared."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

T = TypeVar("T")


def setting(default: T, description: str, **limits: float) -> T:
    """A field whose description becomes its comment in params.yaml. Limits are pydantic's: ge, gt, le, lt."""
    return field(default_factory=lambda: default, metadata={"description": description, **limits})


def later_section(default: T, description: str) -> T:
    """It can stand among released fields without moving their positional arguments."""
    return field(default_factory=lambda: default, metadata={"description": description}, kw_only=True)


@dataclass(frozen=True)
class Section:
    """A group of parameters. Plain dataclasses keep `algorithms/` free of the validator."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {
        "extra": "forbid",
        "allow_inf_nan": False,
        "coerce_numbers_to_str": True,
    }
