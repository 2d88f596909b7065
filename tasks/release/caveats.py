"""Where the stored data is not what a fresh `init` without the erased records would store."""

from ...algorithms.federation.scope import key_columns, selected
from ...domain import schema
from ...domain.guarantees import CLIENTS_CAVEAT, NUMBERS_CAVEAT, SPLITS_CAVEAT
from ...domain.requests import RequestKind
from ...domain.versions import Version
from ..context import Run


def ingestion_caveats(run: Run, version: Version) -> list[str]:
    excluded = set(version.excludes)
    selectors = {request.selector for request in run.ledger.requests() if request.id in excluded}
    if not selectors:
        return []
    ingestion, caveats = run.sites.manifest.ingestion, []
    if ingestion.reading == 1:
        is_table = version.trained_with.kind.reads_tables and not {schema.IMAGE, schema.IMAGE_EMBEDDING} & {
            *ingestion.roles
        }
        is_skewed = schema.CLIENT not in ingestion.roles and ingestion.settings["federation.partition"] == "dirichlet"
        parts_subjects = any(selector.kind in (RequestKind.RECORD, RequestKind.CLASS) for selector in selectors)
        caveats += [NUMBERS_CAVEAT] * is_table + [CLIENTS_CAVEAT] * (is_skewed and parts_subjects)
    given = {split.value for split in schema.Split if split is not schema.Split.TRAIN} - {*ingestion.drawn_splits}
    if given and schema.SPLIT in ingestion.roles:
        keys = run.sites.columns(
            key_columns([schema.SPLIT, schema.CAPTIONS, *map(schema.pseudonym_column, RequestKind)])
        )
        left = keys[schema.SPLIT].filter(~selected(keys, selectors)).unique().to_pylist()
        caveats += [SPLITS_CAVEAT.format(split) for split in sorted(given - set(left))]
    return caveats
