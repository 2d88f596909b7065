"""What an erasure is asked to achieve."""

from enum import StrEnum


class Goal(StrEnum):
    MATCH_RETRAIN = "match-retrain"
    """The model should behave as if it had never been trained on the records."""
    SUPPRESS = "suppress"
    """The model should fail on this class or speaker, on records that it never saw too."""


SUPPRESSION_CAVEAT = (
    "At best, suppression shows that the model fails on such records. It does not show that their influence is gone."
)
