"""What a later release stored is refused, since reading it as an older format could go wrong unnoticed."""

from .errors import InputError


def refuse_newer(what: str, found: int, known: int) -> None:
    if found > known:
        raise InputError(f"{what} has format {found}. Upgrade Rescind to read it.")
