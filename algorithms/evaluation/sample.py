"""Measure a model on a fixed sample of a large federation, where no verdict rests on the figures."""

from dataclasses import replace
from math import ceil, log2

from ..federation.federation import Federation
from ..federation.scope import Part

MOST_RETAINED, MOST_TEST = 10_000, 25_000


def sampled(federation: Federation) -> Federation:
    """The sample is drawn by pseudonym, so successive versions are measured on the same records."""
    counts = (federation.count(), MOST_RETAINED), (federation.server.count(Part.TEST), MOST_TEST)
    retained, test = (ceil(log2(max(count / most, 1))) for count, most in counts)
    return federation.within(replace(federation.scope, halvings=(retained, test)))


def sample_note(federation: Federation) -> str | None:
    parts = zip(("retained", "test"), federation.scope.halvings or (0, 0), strict=True)
    shares = " and ".join(f"one in {2**times} of the {name} records" for name, times in parts if times)
    return f"Utility was measured on {shares}." if shares else None
