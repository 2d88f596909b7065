"""Which stored records count as retained, and which as forgotten."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

import numpy as np
import pyarrow as pa

from ...domain import schema
from ...domain.keywords import keyword_matcher
from ...domain.requests import RequestKind, Selector
from ...domain.schema import Split
from .chunks import pc

Remembered = Callable[[Hashable, Callable[[], np.ndarray]], np.ndarray]
_RECORD = schema.pseudonym_column(RequestKind.RECORD)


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
    halvings: tuple[int, int] | None = None
    """For an audit on a sample: how often the retained and the test records are halved, by their pseudonyms."""

    def mask(self, keys: pa.Table, part: Part, remembered: Remembered = lambda _, compute: compute()) -> np.ndarray:
        """Which rows of a shard belong to the part."""

        def within(*splits: Split) -> np.ndarray:
            return remembered(splits, lambda: _is_among(keys[schema.SPLIT], [split.value for split in splits]))

        def sampled(which: int) -> np.ndarray | bool:
            times = self.halvings[which] if self.halvings else 0
            return not times or remembered(times, lambda: pc.less(keys[_RECORD], f"{2**32 >> times:08x}").to_numpy())

        present = ~remembered(self.absent, lambda: selected(keys, self.absent))
        leaving = remembered(self.forget, lambda: selected(keys, self.forget))
        match part:
            case Part.RETAINED:
                return present & ~leaving & within(Split.TRAIN) & sampled(0)
            case Part.ADDED:
                return present & ~leaving & within(Split.TRAIN) & selected(keys, self.added)
            case Part.FORGET:
                return present & leaving & within(Split.TRAIN)
            case Part.TEST:
                return present & ~leaving & within(Split.TEST) & sampled(1)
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
    by_kind, keywords = _sorted_out(frozenset(selectors))
    for kind, wanted in by_kind.items():
        picked |= pc.is_in(keys[schema.pseudonym_column(kind)], wanted).to_numpy()
    if keywords:
        has_keyword, captions = keyword_matcher(keywords), keys[schema.CAPTIONS].to_pylist()
        picked |= np.array([any(map(has_keyword, texts or ())) for texts in captions], dtype=bool)
    return picked


@lru_cache(maxsize=8)
def _sorted_out(selectors: frozenset[Selector]) -> tuple[dict[RequestKind, pa.Array], list[str]]:
    """Once for all the sites, since there may be thousands."""
    keys = {kind: [one.key for one in selectors if one.kind is kind and not one.keyword] for kind in RequestKind}
    by_kind = {kind: pa.array(wanted, pa.string()) for kind, wanted in keys.items() if wanted}
    return by_kind, sorted(selector.key for selector in selectors if selector.keyword)


def _is_among(column: pa.ChunkedArray, values: Collection[str]) -> np.ndarray:
    return pc.is_in(column, pa.array(list(values), pa.string())).to_numpy()


def key_columns(columns: Collection[str]) -> list[str]:
    """The few columns that selecting needs, of those a shard has."""
    wanted = [schema.SPLIT, schema.CAPTIONS, *map(schema.pseudonym_column, RequestKind)]
    return [name for name in wanted if name in columns]
