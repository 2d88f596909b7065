"""Say which image or clip could not be decoded."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ...domain.errors import InputError


@contextmanager
def naming_the_bad_row(column: str, files: Sequence[bytes], decode: Callable[[bytes], object]) -> Iterator[None]:
    """Files are decoded out of order, deep in a batch, so the row of one that fails is looked for afterwards."""
    try:
        yield
    except InputError:
        for row, content in enumerate(files, 1):
            try:
                decode(content)
            except InputError as error:
                raise InputError(f"Row {row} of column {column!r}: {error}") from None
        raise
