"""A site's card, and how a coordinator takes it in."""

from base64 import b64decode, b64encode
from dataclasses import replace

import pyarrow as pa

from ...backends.keys.signing import PUBLIC_KEY
from ...backends.params_file import read_params
from ...backends.site_files import roster_of, save_roster
from ...backends.sites import Sites
from ...backends.sources.media_store import MediaStore
from ...backends.workspace import Workspace
from ...domain import schema
from ...domain.errors import InputError
from ...domain.params.timing import shared_with_sites
from ...domain.sites import Card, Member, Roster, check_site_name
from ..data.ingest import Ingested, record_data, store

_MUST_AGREE = ("seed", "task", "data.splits.", "data.text", "data.categorical")
_OF_THE_PLACEMENT = {schema.ID, schema.SUBJECT, schema.CLIENT, schema.SPLIT}


def card_of(workspace: Workspace) -> Card:
    sites = Sites.open(workspace)
    ingestion, rows = sites.manifest.ingestion, _without_keys(sites.rows(MediaStore()))
    return Card(
        name=str(ingestion.site),
        key=workspace.signing_key().public.text,
        coordinator=workspace.id,
        folder=str(workspace.root),
        ingestion=ingestion.id,
        data=sites.digest,
        records=len(rows),
        settings={key: value for key, value in ingestion.settings.items() if key.startswith(_MUST_AGREE)},
        roles=ingestion.roles,
        classes_are_people=ingestion.classes_are_people,
        columns=[schema.source_name(name) for name in rows.column_names],
        arrow_schema=b64encode(rows.schema.remove_metadata().serialize()).decode(),
    )


def enrol(workspace: Workspace, card: Card) -> bool:
    """Returns whether the site is new. The card of a known one changes only its key and its folder."""
    roster = roster_of(workspace) or Roster()
    columns = _checked(workspace, card)
    if known := next((member for member in roster.members if member.name == card.name), None):
        if known.left_on:
            raise InputError(f"The site {card.name} has left, and its name stands for what it held. Use a new name.")
        save_roster(workspace, roster.with_members(replace(known, key=card.key, folder=card.folder)))
        return False
    sites, media = Sites.open(workspace), MediaStore()
    own, ingestion = _without_keys(sites.rows(media)), sites.manifest.ingestion
    if len(own) or roster.members:
        ours, theirs = (set(names) - _OF_THE_PLACEMENT for names in (own.column_names, columns.names))
        differences = [f"it lacks {schema.source_name(name)!r}" for name in sorted(ours - theirs)]
        differences += [f"it adds {schema.source_name(name)!r}" for name in sorted(theirs - ours)]
        if differences:
            raise InputError(f"The columns of {card.name} are not those of the others: {', '.join(differences)}.")
    else:
        own = columns.empty_table()
    roles = [role for role in card.roles if role in ingestion.roles or not roster.members]
    ingestion = replace(
        ingestion, roles=roles, classes_are_people=ingestion.classes_are_people or card.classes_are_people
    )
    store(workspace, Ingested(own, replace(ingestion, id=""), media))
    record_data(workspace, "Add a site")
    member = Member(card.name, card.key, card.folder, card.ingestion, card.data, card.records)
    save_roster(workspace, roster.with_members(member))
    return True


def _checked(workspace: Workspace, card: Card) -> pa.Schema:
    check_site_name(card.name)
    if card.coordinator != workspace.id:
        raise InputError(
            f"The site {card.name} was made from another coordinator's invitation, so no request could match."
        )
    for key, value in shared_with_sites(read_params(workspace.params_file)).items():
        if key.startswith(_MUST_AGREE) and card.settings.get(key) != value:
            raise InputError(f"The site {card.name} was made with another {key} than {value}. It must be made again.")
    try:
        if not PUBLIC_KEY.fullmatch(card.key):
            raise ValueError
        return pa.ipc.read_schema(pa.py_buffer(b64decode(card.arrow_schema)))
    except (ValueError, OSError):
        raise InputError(f"The card of {card.name} is damaged. Get it again.") from None


def _without_keys(rows: pa.Table) -> pa.Table:
    return rows.drop_columns(schema.KEY_COLUMNS)
