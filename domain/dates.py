"""Days as people write them. One that can be read in two ways is refused: a deadline must not rest on a guess."""

import re
import unicodedata
from contextlib import suppress
from datetime import date
from enum import StrEnum

from .errors import InputError


class DateOrder(StrEnum):
    DAY_FIRST = "DD/MM/YYYY"
    MONTH_FIRST = "MM/DD/YYYY"


class AmbiguousDate(InputError):
    """Stating the order of day and month would settle it."""


_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTHS = {name[:length]: number for number, name in enumerate(_MONTH_NAMES, 1) for length in (3, 4, None)}
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_TIME = re.compile(r"((?<=\d)t|,? (at )?)\d{1,2}(:\d\d){1,2}([.,]\d+)?( ?[ap]m)?( ?[a-z]{1,5})?( ?[+-][\d:]{1,5})?$")
_NUMBERS = re.compile(r"(\d{1,4})([-/.]) ?(\d{1,2})\2 ?(\d{1,4})\.?")
_YEAR_FIRST = re.compile(r"(\d{4})(\d\d)(\d\d)|(\d{4})年(\d\d?)月(\d\d?)日")
_DASHES = dict.fromkeys(map(ord, "‐‒–—−"), "-")


def parse_date(text: str, order: DateOrder | None = None) -> date:
    """The day as written: a weekday before it, and a time of day and zone after it, are passed over."""
    day = _day_part(text)
    readings: set[date] = set()
    for reading in _readings(text, day, order):
        with suppress(ValueError):
            readings.add(date(*reading))
    if len(readings) > 1:
        first, second = sorted(readings)
        raise AmbiguousDate(f"The date {text!r} could be {first} or {second}. Write it as YYYY-MM-DD.")
    if readings:
        return readings.pop()
    if re.fullmatch(r"\d{5}([.,]\d+)?", day):
        raise InputError(
            f"The date {text!r} looks like a spreadsheet's count of days, which may start in 1900 or in 1904. "
            "Format the cell as a date, or write it as YYYY-MM-DD."
        )
    raise InputError(f"The date {text!r} is not a day{f' written {order}' if order else ''}. Write it as YYYY-MM-DD.")


def has_year_last(text: str) -> bool:
    """Whether it is all numbers, with the day and the month in front."""
    return bool((found := _NUMBERS.fullmatch(_day_part(text))) and len(found[1]) <= 2)


def _day_part(text: str) -> str:
    plain = " ".join(unicodedata.normalize("NFKC", text).translate(_DASHES).lower().split())
    return _TIME.sub("", _WEEKDAY.sub("", plain))


def _readings(text: str, day: str, order: DateOrder | None) -> list[tuple[int, ...]]:
    """Each year, month and day that it may mean, whether or not the calendar has them."""
    if found := _YEAR_FIRST.fullmatch(day):
        return [tuple(int(part) for part in found.groups() if part)]
    if found := _NUMBERS.fullmatch(day):
        first, second, last = int(found[1]), int(found[3]), int(found[4])
        if len(found[1]) == 4:
            return [(first, second, last)]
        year = _year(text, found[4], order)
        by_order = {DateOrder.DAY_FIRST: (year, second, first), DateOrder.MONTH_FIRST: (year, first, second)}
        return [by_order[order]] if order else list(by_order.values())
    parts = re.split(r"[-/.,\s]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b( of\b)?", "", day))
    months = [_MONTHS[part] for part in parts if part in _MONTHS]
    numbers = [part for part in parts if re.fullmatch(r"\d{1,4}", part)]
    if (len(parts), len(months), len(numbers)) != (3, 1, 2):
        return []
    day_of_month, year = sorted(numbers, key=lambda number: len(number) == 4)
    return [(_year(text, year, order), months[0], int(day_of_month))]


def _year(text: str, digits: str, order: DateOrder | None) -> int:
    if len(digits) == 4:
        return int(digits)
    if order and len(digits) == 2:
        return 2000 + int(digits)
    raise AmbiguousDate(f"The date {text!r} does not show which number is the year. Write it as YYYY-MM-DD.")
