"""Where the data is, what its columns mean, and how it is split."""

from dataclasses import dataclass
from typing import Literal

from .setting import Section, setting

BUNDLED_DIGITS = "bundled:digits"
AT_SITES = "at:sites"


@dataclass(frozen=True)
class Columns(Section):
    id: str = setting("id", "Names a record. Absent: a digest of the row's content.")
    subject: str = setting("subject", "Names the person behind a record. Absent: each record is its own subject.")
    client: str = setting("client", "Names the client that holds a record. Absent: a seeded partition.")
    split: str = setting("split", "train, test, public or holdout. Splits that are absent are drawn.")
    label: str = setting("label", "The class.")
    image: str = setting("image", "Image paths or bytes.")
    captions: str = setting("captions", "One caption or a list of them.")
    audio: str = setting("audio", "Audio paths or bytes: WAV, FLAC, Ogg or MP3, up to 30 seconds each.")
    text: str = setting("text", "What is said in the clip.")
    image_embedding: str = setting("image_embedding", "Precomputed image features, in place of a backbone.")
    text_embedding: str = setting("text_embedding", "Precomputed text features, in place of a backbone.")


@dataclass(frozen=True)
class Splits(Section):
    test: float = setting(0.15, "Fraction of subjects that measure utility.", ge=0, lt=1)
    public: float = setting(0.1, "Fraction of subjects whose records the server holds.", ge=0, lt=1)
    holdout: float = setting(0.1, "Fraction of subjects never trained on: the audit's non-members.", ge=0, lt=1)

    def __post_init__(self) -> None:
        if self.test + self.public + self.holdout >= 1:
            raise ValueError("the fractions leave nothing to train on; together they must stay under 1")


@dataclass(frozen=True)
class DataParams(Section):
    source: str = setting(BUNDLED_DIGITS, "A table or a folder of class folders. Read at ingestion only.")
    media_folder: str | None = setting(None, "Where relative image and audio paths start. null: beside the source.")
    encoding: str | None = setting(None, "The encoding of a text source, such as cp1252 or utf-16. null: UTF-8.")
    decimal_mark: Literal[".", ","] | None = setting(None, "Settles numbers such as 1,200. null: the other cells do.")
    columns: Columns = setting(Columns(), "The source's name for each role.")
    ignore: tuple[str, ...] = setting((), "Columns that are neither stored nor used as features.")
    text: tuple[str, ...] = setting((), "Columns of free text, which model.text_encoder reads beside the features.")
    categorical: tuple[str, ...] = setting((), "Columns of numeric codes to treat as categories.")
    splits: Splits = setting(Splits(), "Drawn by seed and subject, for each split that the source lacks.")
