"""When a parameter takes effect: at ingestion, at training, or at once."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from . import Params
from .parser import as_values, flattened, parse

AT_ONCE = (
    "pool",
    "sites",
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


def shared_with_sites(params: Params) -> dict[str, Any]:
    """The params that a site takes from its coordinator. Its operator may change those that describe its own file."""
    of_the_file = ("data.source", "data.media_folder", "data.encoding", "data.decimal_mark")
    return {key: value for key, value in ingestion_settings(params).items() if key not in of_the_file}


def as_trained(current: Params, trained: Mapping[str, Any]) -> Params:
    """The params of an existing model, with today's values for those that take effect at once."""
    return replace(parse(Params, trained), **{section: getattr(current, section) for section in AT_ONCE})
