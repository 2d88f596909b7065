"""What a later release stored is refused, since reading it as an older format could go wrong unnoticed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError


def refuse_newer(what: str, found: int, known: int) -> None:
    if found > known:
        raise InputError(f"{what} has format {found}. Upgrade Rescind to read it.")


@contextmanager
def reading_stored(path: Path, remedy: str, *errors: type[Exception]) -> Iterator[None]:
    """Report a file of Rescind's own that does not parse as damaged. `errors` are those of its reader."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, FileNotFoundError, *errors) as error:
        raise InputError(f"{path} is missing or damaged. {remedy}") from error
