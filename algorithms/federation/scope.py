"""Which stored records count as retained, and which as forgotten."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import pyarrow as pa

from ...domain import schema
from ...domain.keywords import keyword_matcher
from ...domain.requests import RequestKind, Selector
from ...domain.schema import Split
from .chunks import pc


class Part(Enum):
    RETAINED = auto()
    """Training records that stay."""
    FORGET = auto()
    """Training records to forget."""
    NON_MEMBERS = auto()
    """Held-out records of the same client, and for a class request of the same class, as the forgotten ones."""
    TEST = auto()
    PUBLIC = auto()
    FORGET_PUBLIC = auto()
    """The server's public records that the requests remove."""
    FORGET_UNSEEN = auto()
    """Test and held-out records that the requests remove: the same speaker or class, never trained on."""
    HOLDOUT = auto()
    ADDED = auto()
    """Retained records that have come since the model was made."""


@dataclass(frozen=True)
class Scope:
    absent: frozenset[Selector] = frozenset()
    """Records that the model never saw, or has been rid of: treated as if they were not stored."""
    forget: frozenset[Selector] = frozenset()
    added: frozenset[Selector] = frozenset()

    def mask(self, keys: pa.Table, part: Part) -> np.ndarray:
        """Which rows of a shard belong to the part."""

        def within(*splits: Split) -> np.ndarray:
            return _is_among(keys[schema.SPLIT], [split.value for split in splits])

        present = ~selected(keys, self.absent)
        leaving = selected(keys, self.forget)
        match part:
            case Part.RETAINED:
                return present & ~leaving & within(Split.TRAIN)
            case Part.ADDED:
                return present & ~leaving & within(Split.TRAIN) & selected(keys, self.added)
            case Part.FORGET:
                return present & leaving & within(Split.TRAIN)
            case Part.TEST:
                return present & ~leaving & within(Split.TEST)
            case Part.PUBLIC:
                return present & ~leaving & within(Split.PUBLIC)
            case Part.HOLDOUT:
                return present & ~leaving & within(Split.HOLDOUT)
            case Part.FORGET_PUBLIC:
                return present & leaving & within(Split.PUBLIC)
            case Part.FORGET_UNSEEN:
                return present & leaving & within(Split.TEST, Split.HOLDOUT)
            case Part.NON_MEMBERS:
                by_class = self.by_class(keys)
                members = present & leaving & within(Split.TRAIN)
                comparable = np.where(by_class, (members & by_class).any(), (members & ~by_class).any())
                return present & comparable & within(Split.HOLDOUT)

    def by_class(self, keys: pa.Table) -> np.ndarray:
        """Which rows a class request picks."""
        return selected(keys, [selector for selector in self.forget if selector.kind is RequestKind.CLASS])


def selected(keys: pa.Table, selectors: Collection[Selector]) -> np.ndarray:
    """Which rows any of the selectors picks."""
    picked = np.zeros(len(keys), dtype=bool)
    for kind in RequestKind:
        if wanted := {selector.key for selector in selectors if selector.kind is kind and not selector.keyword}:
            picked |= _is_among(keys[schema.pseudonym_column(kind)], wanted)
    if keywords := [selector.key for selector in selectors if selector.keyword]:
        has_keyword, captions = keyword_matcher(keywords), keys[schema.CAPTIONS].to_pylist()
        picked |= np.array([any(map(has_keyword, texts or ())) for texts in captions], dtype=bool)
    return picked


def _is_among(column: pa.ChunkedArray, values: Collection[str]) -> np.ndarray:
    return pc.is_in(column, pa.array(list(values), pa.string())).to_numpy()


def key_columns(columns: Collection[str]) -> list[str]:
    """The few columns that selecting needs, of those a shard has."""
    wanted = [schema.SPLIT, schema.CAPTIONS, *map(schema.pseudonym_column, RequestKind)]
    return [name for name in wanted if name in columns]
