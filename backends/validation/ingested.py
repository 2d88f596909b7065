"""What must hold of the data before anything is trained on it."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ...algorithms.models.backbones.images import MAX_PIXELS, decode_image
from ...algorithms.models.transcription.audio import MAX_SECONDS, ClipTooLong, read_clip
from ...domain import schema
from ...domain.errors import InputError
from ...domain.params import Params
from ...domain.schema import Split
from ...domain.task_kinds import Trait
from ..sources.columns import pc
from ..sources.media_store import MediaStore
from ..sources.roles import TEXT_ROLES
from .suites import Check, expect, holds, run_suite

MAX_CLASSES = 5_000
_LARGEST_NUMBER = 1e140  # its square, summed over any table, stays finite
_NUMBER = r"^[-+]?(\d{1,40}\.?\d*|\.\d+)([eE][-+]?\d\d?)?$"
_EMBEDDINGS = (schema.IMAGE_EMBEDDING, schema.TEXT_EMBEDDING)
_SHORT_ENOUGH = "short_enough"


def describe(records: pa.Table, media: MediaStore | None = None) -> pd.DataFrame:
    """What the suites look at: the text roles, and for media and numbers only whether each is usable."""
    names, read = records.column_names, (media or MediaStore()).read
    columns: dict[str, Any] = {name: records[name].to_pandas() for name in TEXT_ROLES if name in names}
    if schema.IMAGE in names:
        columns[schema.IMAGE] = [_is_readable(read(image.as_py())) for image in records[schema.IMAGE]]
    if schema.CAPTIONS in names:
        columns[schema.CAPTIONS] = [bool(captions) for captions in records[schema.CAPTIONS].to_pylist()]
    if schema.AUDIO in names:
        errors = [_fault_of_clip(read(clip.as_py())) for clip in records[schema.AUDIO]]
        columns[schema.AUDIO] = [error is not InputError for error in errors]
        columns[_SHORT_ENOUGH] = [error is not ClipTooLong for error in errors]
    if schema.TEXT in names:
        columns[schema.TEXT] = [bool(text) for text in records[schema.TEXT].to_pylist()]
    for name in set(_EMBEDDINGS).intersection(names):
        columns[name] = _embedding_widths(records[name].combine_chunks())
    numeric = [name for name in names if name.startswith(schema.FEATURE_PREFIX) and records[name].type == pa.float64()]
    columns |= {name: ~(np.abs(records[name].to_numpy()) > _LARGEST_NUMBER) for name in numeric}
    return pd.DataFrame(columns)


def validate_records(frame: pd.DataFrame, places: Sequence[str], params: Params) -> None:
    frame = frame.assign(**{name: _usual(frame[name]) for name in _EMBEDDINGS if name in frame})
    run_suite("ingested", frame, list(_record_checks(frame, asdict(params.data.columns), params)), places)


def validate_placement(frame: pd.DataFrame, places: Sequence[str], params: Params, drawn: Collection[str]) -> None:
    """Validate records that have their split and client. `drawn` are the splits that Rescind drew."""
    names, splits, subjects = params.data.columns, frame[schema.SPLIT], frame[schema.SUBJECT]
    trains = splits == Split.TRAIN.value
    facts = pd.DataFrame(
        {
            "trains": trains,
            "has_client": frame[schema.CLIENT].notna() | splits.isin([split.value for split in schema.SERVER_SPLITS]),
            "one_side": ~(splits.isin(list(drawn)) & subjects.astype(object).isin(list(subjects[trains]))),
        }
    )
    checks = [
        Check(
            expect.ExpectColumnDistinctValuesToContainSet(column="trains", value_set=[True]),
            f"Column {names.split!r}: no record is left to train on. Add records, or lower the shares in data.splits.",
        ),
        holds(
            "has_client", f"Column {names.client!r} is blank in {{rows}}. Only test and public records may have none."
        ),
        holds(
            "one_side",
            f"Column {names.split!r}: the subject of {{rows}} is both trained on and held out. "
            "Give all of a subject's records a split, or leave them all blank.",
        ),
    ]
    run_suite("ingested", facts, checks, places)


def _record_checks(frame: pd.DataFrame, names: Mapping[str, str], params: Params) -> Iterator[Check]:
    yield Check(expect.ExpectTableRowCountToBeBetween(min_value=1), "There are no records.")
    yield Check(
        expect.ExpectColumnValuesToBeUnique(column=schema.ID),
        f"Column {names[schema.ID]!r} repeats an id in {{rows}}. Give each record its own; if the column names "
        "people, make it data.columns.subject.",
    )
    # Without a column of its own, the subject is the id.
    own_subject = not frame[schema.SUBJECT].equals(frame[schema.ID])
    for role in (schema.ID, *[schema.SUBJECT] * own_subject, *[schema.LABEL] * params.kind.has_labels):
        message = f"Column {names[role]!r} is blank in {{rows}}. Fill it in, or remove those records."
        yield Check(expect.ExpectColumnValuesToNotBeNull(column=role), message)
    if params.has(Trait.NUMBERS):
        yield Check(
            expect.ExpectColumnValuesToMatchRegex(column=schema.LABEL, regex=_NUMBER),
            f"Column {names[schema.LABEL]!r} is no number in {{rows}}. Correct it, or remove those records.",
        )
    if params.has(Trait.CLASSES):
        yield Check(
            expect.ExpectColumnUniqueValueCountToBeBetween(column=schema.LABEL, max_value=MAX_CLASSES),
            f"Column {names[schema.LABEL]!r} has over {MAX_CLASSES:,} different labels. Name a column of classes.",
        )
    if schema.SPLIT in frame:
        yield Check(
            expect.ExpectColumnValuesToBeInSet(column=schema.SPLIT, value_set=[split.value for split in Split]),
            f"Column {names[schema.SPLIT]!r} is none of {', '.join(Split)} in {{rows}}. Correct it, or leave it blank.",
        )
    embedding = "is blank, all zeros, not finite or of another length than the rest in {rows}. Compute it again."
    errors = {
        schema.IMAGE: "is missing, damaged or too large in {rows}. Check the files, and data.media_folder. "
        f"An image may have {MAX_PIXELS:,} pixels.",
        schema.CAPTIONS: "has no caption in {rows}. Add one, or remove those records.",
        schema.AUDIO: "is missing, damaged or no WAV, FLAC, Ogg or MP3 in {rows}. "
        "Check the files, and data.media_folder.",
        schema.TEXT: "is blank in {rows}. Write what is said, or remove those records.",
        **dict.fromkeys(_EMBEDDINGS, embedding),
    }
    for role, message in errors.items():
        if role in frame:
            yield holds(role, f"Column {names[role]!r} {message}")
    if schema.AUDIO in frame:
        too_long = f"is longer than {MAX_SECONDS} seconds in {{rows}}. Cut each clip, and its text, into parts."
        yield holds(_SHORT_ENOUGH, f"Column {names[schema.AUDIO]!r} {too_long}")
    for name in frame.columns:
        if name.startswith(schema.FEATURE_PREFIX) and not frame[name].to_numpy().all():
            shown = name.removeprefix(schema.FEATURE_PREFIX)
            yield holds(name, f"Column {shown!r} is infinite or vast in {{rows}}. Correct it, or leave it blank.")


def _is_readable(image: bytes | None) -> bool:
    try:
        return image is not None and decode_image(image).width > 0
    except InputError:
        return False


def _fault_of_clip(clip: bytes | None) -> type[InputError] | None:
    try:
        read_clip(clip or b"")
    except InputError as error:
        return type(error)
    return None


def _embedding_widths(column: pa.Array) -> np.ndarray:
    """The length of each row's embeddings, or 0 if they are unusable."""
    if pa.types.is_nested(column.type.value_type):
        widths, owners = _embedding_widths(column.flatten()), pc.list_parent_indices(column).to_numpy()
        spans = pd.Series(widths).groupby(owners).agg(["min", "max"]).reindex(range(len(column)), fill_value=0)
        return np.where(spans["min"] == spans["max"], spans["min"], 0)
    values, owners = column.flatten().to_numpy(zero_copy_only=False), pc.list_parent_indices(column).to_numpy()
    sizes = np.bincount(owners, weights=np.abs(values), minlength=len(column))
    return np.where(np.isfinite(sizes) & (sizes > 0), column.value_lengths().fill_null(0).to_numpy(), 0)


def _usual(widths: Any) -> Any:
    common = Counter(widths[widths > 0]).most_common(1)
    return widths == (common[0][0] if common else -1)
