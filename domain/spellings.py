"""Ids that differ only in how they were typed or saved. They never match; they are pointed out."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from decimal import Decimal

PLAIN_MARKS = str.maketrans(dict.fromkeys("‘’‚ʼ′´`", "'") | dict.fromkeys("“”„″", '"') | dict.fromkeys("‐‑‒–—−", "-"))

# Each undoes one kind of difference, in many ids at once if they stand one on a line.
_FOLDS: dict[str, Callable[[str], str]] = {
    "the form of apostrophes or dashes": lambda ids: ids.translate(PLAIN_MARKS),
    "Unicode form": lambda ids: unicodedata.normalize("NFKC", ids),
    "accents": lambda ids: re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", ids)),
    "letter case": str.casefold,
    "invisible characters": lambda ids: re.sub("[\0\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]", "", ids),
    "spaces": lambda ids: ids.replace(" ", ""),
    "a name or signs around it": lambda ids: re.sub(
        r"""^([^<\n]*<(?=[^@\n]+@))?(mailto:|[='"<+])*|['">;,]+$""", "", ids, flags=re.MULTILINE
    ),
    "scientific notation": lambda ids: re.sub(
        r"^\d(\.\d+)?[eE]\+?\d\d?$", lambda number: f"{Decimal(number[0]):f}", ids, flags=re.MULTILINE
    ),
    "a closing .0": lambda ids: re.sub(r"[.,]0+$", "", ids, flags=re.MULTILINE),
    "dashes between digits": lambda ids: re.sub(
        r"(?<![\d-])\d{3,}(-\d{2,}){2,}", lambda run: run[0].replace("-", ""), ids
    ),
    "leading zeros": lambda ids: re.sub(r"0(?<![\d.]0)0*(?=\d)", "", ids),
}


@dataclass(frozen=True)
class NearMiss:
    differences: tuple[str, ...]
    stored: tuple[str, ...] = field(repr=False)
    """Real ids, which nothing may store or log."""


def near_misses(typed: Collection[str], stored: Collection[str]) -> dict[str, NearMiss]:
    """For each typed id that is not stored, the stored ones that are like it. All must be `canonical`."""
    missing = [spelling for spelling in typed if spelling not in stored]
    if not (missing and stored):
        return {}
    keys = _folded(missing, _FOLDS)
    alike: dict[str, list[str]] = {key: [] for key in keys}
    for spelling, key in zip(stored, _folded(stored, _FOLDS), strict=True):
        if key in alike:
            alike[key].append(spelling)
    return {
        spelling: _near_miss(spelling, sorted(alike[key]))
        for spelling, key in zip(missing, keys, strict=True)
        if alike[key]
    }


def loosely(ids: Collection[str]) -> list[str]:
    """For each id, the text that it shares with its near spellings."""
    return _folded(ids, _FOLDS) if ids else []


def doubtful_groups(ids: Collection[str]) -> list[NearMiss]:
    """The groups of different ids that may each be one person."""
    groups: dict[str, list[str]] = {}
    for spelling, key in zip(ids, loosely(ids), strict=True):
        groups.setdefault(key, []).append(spelling)
    return [_near_miss(group[0], sorted(group)) for group in groups.values() if len(group) > 1]


def in_words(differences: Iterable[str]) -> str:
    *first, last = differences
    return " and ".join(filter(None, (", ".join(first), last)))


def _near_miss(typed: str, stored: list[str]) -> NearMiss:
    needed = list(_FOLDS)
    for name in reversed(_FOLDS):
        others = [other for other in needed if other != name]
        if len(set(_folded([typed, *stored], others))) == 1:
            needed = others
    return NearMiss(tuple(needed), tuple(stored))


def _folded(ids: Iterable[str], folds: Iterable[str]) -> list[str]:
    text = "\n".join(ids)
    for name in folds:
        text = _FOLDS[name](text)
    return text.split("\n")
