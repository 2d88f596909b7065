"""When a parameter takes effect: at ingestion, at training, or at once."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from . import Params
from .parser import as_values, flattened, parse

AT_ONCE = (
    "pool",
    "erase",
    "retain",
    "audit",
    "gate",
    "compare",
    "schedule",
    "service",
    "issuer",
    "registry",
    "servers",
    "methods",
)
_AT_INGESTION = ("seed", "task", "data.", "federation.clients", "federation.partition", "federation.dirichlet_alpha")


def ingestion_settings(params: Params) -> dict[str, Any]:
    return {key: value for key, value in flattened(as_values(params)).items() if key.startswith(_AT_INGESTION)}


def as_trained(current: Params, trained: Mapping[str, Any]) -> Params:
    """The params of an existing model, with today's values for those that take effect at once."""
    return replace(parse(Params, trained), **{section: getattr(current, section) for section in AT_ONCE})
