"""When a request must be answered. Due dates never roll past a weekend or holiday, which errs on the early side."""

from calendar import monthrange
from datetime import date, timedelta
from enum import StrEnum


class Regime(StrEnum):
    GDPR = "gdpr"
    CCPA = "ccpa"


def due_date(received: date, regime: Regime, *, extended: bool = False) -> date:
    """GDPR article 12(3): one calendar month, or three. CCPA, 11 CCR 7021: 45 days, or 90."""
    if regime is Regime.CCPA:
        return received + timedelta(days=90 if extended else 45)
    year, month_index = divmod(received.year * 12 + received.month - 1 + (3 if extended else 1), 12)
    return date(year, month_index + 1, min(received.day, monthrange(year, month_index + 1)[1]))
