"""The released place of the request commands, which live in `rescind.service.requests`."""

from ..service.requests import DeletionRequest, extend, file_requests, hold, refuse, release

Wish = DeletionRequest

__all__ = ["DeletionRequest", "Wish", "extend", "file_requests", "hold", "refuse", "release"]
