"""The columns of a data shard, and the splits."""

from enum import StrEnum

from .requests import RequestKind

ID = "id"
SUBJECT = "subject"
CLIENT = "client"
SPLIT = "split"
LABEL = "label"
IMAGE = "image"
CAPTIONS = "captions"
AUDIO = "audio"
TEXT = "text"
IMAGE_EMBEDDING = "image_embedding"
TEXT_EMBEDDING = "text_embedding"

# Unkeyed 63-bit hashes of the id and the subject. They key random streams, which must not depend on a secret.
RECORD_STREAM = "record_stream"
SUBJECT_STREAM = "subject_stream"

# Keeps a user's feature called `label` or `split` apart from the role.
FEATURE_PREFIX = "feature:"
TEXT_PREFIX = "text:"

IDENTIFYING_COLUMN = {
    RequestKind.RECORD: ID,
    RequestKind.SUBJECT: SUBJECT,
    RequestKind.CLIENT: CLIENT,
    RequestKind.CLASS: LABEL,
}


def source_name(column: str) -> str:
    """What the source calls a feature or a column of free text."""
    return column.partition(":")[2] or column


def pseudonym_column(kind: RequestKind) -> str:
    return f"{kind}_pseudonym"


KEY_COLUMNS = [*map(pseudonym_column, RequestKind), RECORD_STREAM, SUBJECT_STREAM]


class Split(StrEnum):
    TRAIN = "train"
    HOLDOUT = "holdout"
    TEST = "test"
    PUBLIC = "public"


SERVER_SPLITS = (Split.TEST, Split.PUBLIC)
