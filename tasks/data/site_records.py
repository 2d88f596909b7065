"""The records of a site, which is one client, and the public ones of a coordinator."""

from dataclasses import replace

import pyarrow as pa

from ...backends.sources import Source
from ...domain import schema
from ...domain.errors import InputError
from ...domain.params import Params
from ...domain.schema import Split


def as_one_client(source: Source, roles: list[str], params: Params, site: str) -> tuple[Source, list[str]]:
    table, names = source.table, params.data.columns
    if schema.CLIENT in roles and set(table[schema.CLIENT].unique().to_pylist()) - {site, None}:
        raise InputError(
            f"A site is one client, so column {names.client!r} must be blank or {site!r} in every row. "
            "Correct it, or name the site as the column does."
        )
    if schema.SPLIT in roles and Split.PUBLIC in table[schema.SPLIT].unique().to_pylist():
        raise InputError(
            f"Column {names.split!r} calls some records public, and none leaves a site. Give those to the coordinator."
        )
    return replace(source, table=with_constant(table, schema.CLIENT, site)), list(
        dict.fromkeys([*roles, schema.CLIENT])
    )


def with_constant(table: pa.Table, column: str, value: str | None) -> pa.Table:
    kept = {name: table[name] for name in table.column_names}
    return pa.table(kept | {column: pa.array([value] * len(table), pa.string())})
