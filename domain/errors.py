"""The errors that users see as a message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

from .aliases import released_as


class RescindError(Exception):
    """The message names the value, where it is and the fix. It never holds a subject's or a record's id."""

    exit_status = 1

    @property
    def one_line(self) -> str:
        return " ".join(str(self).replace("\n  - ", " ").split())


class InputError(RescindError):
    """A file, parameter or argument cannot be used."""

    exit_status = 2


@released_as(faults="errors")
class Refusal(InputError):
    """Preconditions do not hold. It lists every error, each with its fix."""

    def __init__(self, headline: str, errors: Iterable[str]) -> None:
        self.headline = headline
        self.errors = tuple(errors)
        super().__init__(headline, self.errors)

    def __str__(self) -> str:
        return self.headline + "".join(f"\n  - {error}" for error in self.errors)


class NotFound(InputError):
    """No request, ticket, version or workspace has that name."""


class Conflict(InputError):
    """What was asked for no longer fits what is stored."""


class CheckFailed(RescindError):
    """A validation, a numerical check or the gate did not pass."""


class RetrainNeeded(CheckFailed):
    """No proof covers this erasure, as when the budget is spent, so only retraining can serve it. Nothing changed."""


class RunFailed(RescindError):
    """Work that was asked for correctly could not be finished."""


class NotAtSites(InputError):
    """A site will not do this work: its operator has switched it off, or it is no named operation."""


class SiteFailed(RunFailed):
    """A site did not answer, or answered badly. No other method would fare better."""


def suggest(name: str, choices: Iterable[str]) -> str:
    """The sentence that follows an unknown name: its near match, or else all the choices."""
    known = sorted(choices)
    by_folded = {choice.casefold(): choice for choice in known}
    near = get_close_matches(name.casefold(), by_folded, n=1)
    return f"Did you mean {by_folded[near[0]]!r}?" if near else f"Choose from: {', '.join(known)}."
