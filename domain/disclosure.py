"""Which figures are withheld because they would describe a few people. See docs/reference/receipts.md."""

from dataclasses import dataclass
from enum import StrEnum

DEFAULT_MIN_SUBJECTS = 10


class Figures(StrEnum):
    """The groups of figures that are shown or withheld together."""

    FORGET = "forget"
    RETAIN = "retain"
    UNSEEN = "unseen"
    TEST = "test"
    TEST_BEFORE = "test_before"
    ATTACKS = "attacks"
    """The attacks' results, and anything else that was measured on the forgotten records."""
    BY_REQUEST = "by_request"
    """The utility on a removed class, and on each of several requests to suppress."""


@dataclass(frozen=True)
class SubjectCounts:
    """The distinct people among the records that a batch erases."""

    forget: int
    """The people with a training record."""
    holdout: int = 0
    test: int = 0
    unseen: int = 0
    """The people with a held-out or a test record."""
    attacked: tuple[int, ...] = ()
    """The people in each subset of the forgotten records that an attack or a method's calibration measures."""
    by_request: tuple[int, ...] = ()
    """The people in each subset that has a figure of its own, and in what such a figure leaves of the pooled one."""

    def withheld(self, min_subjects: int) -> tuple[Figures, ...]:
        def few(*counts: int) -> bool:
            return any(0 < count < min_subjects for count in counts)

        rules = {
            Figures.FORGET: few(self.forget),
            # The old model's figure on all its training records is known, and the difference is the erased records'.
            Figures.RETAIN: few(self.forget),
            # The test records' part of this figure follows by subtraction, which leaves the held-out records' part.
            Figures.UNSEEN: few(self.unseen) or (self.test >= min_subjects and few(self.holdout)),
            # Erasing few people hardly changes the predictions, so the new model's figure stands in for the old one's.
            Figures.TEST: few(self.test) and self.forget < min_subjects,
            Figures.TEST_BEFORE: few(self.test),
            Figures.ATTACKS: few(self.forget, *self.attacked),
            Figures.BY_REQUEST: few(self.forget, self.unseen, *self.by_request),
        }
        return tuple(figures for figures, applies in rules.items() if applies)


@dataclass(frozen=True)
class Disclosure:
    """The record of what an audit withholds."""

    min_subjects: int
    subjects: int | None
    """The people whose training records were erased. None if the release that made the audit did not count them."""
    withheld: tuple[Figures, ...] = ()
    attacks: tuple[str, ...] = ()
    """The attacks that ran, and whose results are withheld."""
