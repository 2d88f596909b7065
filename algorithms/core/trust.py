"""At a site, a message may make Rescind load only the code and models that the operator has listed."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ...domain.errors import NotAtSites

_trusted = ContextVar[Collection[str] | None]("trusted", default=None)


@contextmanager
def trusting_only(names: Collection[str]) -> Iterator[None]:
    token = _trusted.set(names)
    try:
        yield
    finally:
        _trusted.reset(token)


def trusted_now() -> Collection[str] | None:
    return _trusted.get()


def require_trusted(name: str) -> None:
    if (trusted := _trusted.get()) is not None and name not in trusted:
        raise NotAtSites(f"The model needs {name!r}, which is not listed under `trusted` in site.yaml.")
