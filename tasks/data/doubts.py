"""What a user should check about how a table was read. No warning holds an id or a cell."""

from collections import Counter
from collections.abc import Collection, Iterator

import pyarrow as pa

from ...algorithms.models.classify.inputs import as_categories, is_word
from ...backends.sources.columns import pc
from ...domain import schema
from ...domain.params import Params
from ...domain.spellings import doubtful_groups, in_words
from ...domain.task_kinds import Trait

_FEW_WORDS = 0.5
_MANY_CLASSES = 50
_COUNT_OF_DAYS = r"^4\d{4}$"  # 2009 to 2036


def doubts_about(records: pa.Table, roles: Collection[str], params: Params) -> Iterator[str]:
    yield from doubtful_ids(records, [role for role in roles if role != schema.LABEL or not params.has(Trait.NUMBERS)])
    for column in (name for name in records.column_names if name.startswith(schema.FEATURE_PREFIX)):
        name = column.removeprefix(schema.FEATURE_PREFIX)
        if name in params.data.categorical or records[column].type != pa.string():
            continue
        values = as_categories(records[column].drop_null())
        if pc.all(pc.match_substring_regex(values, _COUNT_OF_DAYS)).as_py():
            yield (
                f"Column {name!r} may hold dates as a spreadsheet counts days, such as 46095. They are read as "
                "numbers, so a file that writes them as dates will not match."
            )
        if not (words := is_word(values)).any():
            continue
        if words.mean() < _FEW_WORDS:
            yield (
                f"Column {name!r} has cells that are not plain numbers, such as <5: {words.sum():,}. If a training "
                "record has one, the column is read as categories, and otherwise they count as missing. Correct them "
                "or leave them blank, or list the column in data.categorical."
            )
        elif len(values.unique()) == len(values) > 1:
            yield (
                f"Column {name!r} has text that never repeats, so no model uses it. It is stored all the same, and may "
                "name other people. Make the workspace again, with the column in data.ignore or in data.text."
            )


def doubtful_ids(records: pa.Table, roles: Collection[str]) -> Iterator[str]:
    people = schema.SUBJECT if schema.SUBJECT in roles else schema.ID
    for role in (role for role in (people, schema.CLIENT, schema.LABEL) if role in roles):
        groups = doubtful_groups(records[role].drop_null().unique().to_pylist())
        for differences, count in Counter(group.differences for group in groups).items():
            yield (
                f"Groups of values of the {role} that differ only by {in_words(differences)}: {count:,}. They are kept "
                "apart, and a request for one leaves the others. If they are the same, correct the source."
            )


def amounts_as_classes(records: pa.Table, params: Params) -> Iterator[str]:
    """Many numbers that hardly repeat are an amount, and a classifier would make a class of each."""
    name = params.data.columns.label
    if not params.has(Trait.CLASSES) or name in params.data.categorical:
        return
    labels, counts = records[schema.LABEL].value_counts().flatten()
    is_amount = pc.any(pc.match_substring(labels, ".")).as_py() or pc.approximate_median(counts).as_py() < 2
    if len(labels) > _MANY_CLASSES and is_amount and not is_word(labels).any():
        yield (
            f"Column {name!r} has {len(labels):,} different numbers, which look like amounts. To predict one, use "
            "--task regress. If they are classes, list the column in data.categorical."
        )
