"""Counting what passes between the server and the clients."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass

import numpy as np
from torch import Tensor


@dataclass
class Traffic:
    bytes_down: int = 0
    bytes_up: int = 0
    contacted: set[str] = field(default_factory=set)
    basis_held: dict[str, object] = field(default_factory=dict, repr=False)
    """The forget lock's basis that each client was last sent."""

    @property
    def bytes(self) -> int:
        return self.bytes_down + self.bytes_up


def payload_bytes(value: object) -> int:
    """The size of the numbers and text in a message, without framing. Code, such as a task, counts as nothing."""
    if isinstance(value, Tensor | np.ndarray):
        return value.nbytes
    if isinstance(value, str):
        return len(value.encode())
    if isinstance(value, int | float):
        return 8
    if isinstance(value, Mapping):
        return sum(payload_bytes(key) + payload_bytes(item) for key, item in value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return sum(map(payload_bytes, value))
    if is_dataclass(value):
        return sum(payload_bytes(getattr(value, member.name)) for member in fields(value))
    return 0
