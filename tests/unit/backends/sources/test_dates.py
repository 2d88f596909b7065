from datetime import date, timedelta

import pytest

from rescind.domain.dates import AmbiguousDate, DateOrder, parse_date
from rescind.domain.errors import InputError

SPELLINGS = [
    *("2026-03-14", "2026/3/14", "2026.03.14", "2026. 3. 14.", "20260314", "2026年3月14日", "２０２６–０３–１４"),
    *("14/03/2026", "3/14/2026", "14.3.2026", "14-03-2026", "14 Mar 2026", "14-MAR-2026", "2026 Mar 14"),
    *("March 14, 2026", "Mar. 14th, 2026", "Saturday, 14th of March 2026", "March 14, 2026 at 9:30 PM"),
    *("2026-03-14T23:59:59.5Z", "2026-03-14 00:10:00+05:30", "3/14/2026 9:30:00 AM", "Sat, 14 Mar 2026 09:30 -0800"),
]


@pytest.mark.parametrize("text", SPELLINGS)
def test_each_spelling_gives_the_day(text):
    assert parse_date(f" {text} ") == date(2026, 3, 14)


def test_every_day_of_a_leap_year_is_read_rightly_or_refused():
    for day in (date(2024, 1, 1) + timedelta(count) for count in range(366)):
        assert parse_date(f"{day:%d %B %Y}") == parse_date(f"{day:%b %d %Y}") == day
        for order, text in ((DateOrder.DAY_FIRST, f"{day:%d.%m.%Y}"), (DateOrder.MONTH_FIRST, f"{day:%m/%d/%Y}")):
            assert parse_date(text, order) == parse_date(text[:6] + text[8:], order) == day
            if day.day > 12 or day.day == day.month:
                assert parse_date(text) == day
            else:
                with pytest.raises(AmbiguousDate, match=str(day)):
                    parse_date(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("14/03/26", "which number is the year"),
        ("14-Mar-26", "which number is the year"),
        ("46095", "1900 or in 1904"),
        *((text, "is not a day") for text in ("2026-02-30", "2026-14-03", "March 2026", "14 March", "yesterday", "")),
        *((text, "is not a day") for text in ("2026-03-14 or 15", "14032026", "2026-03/14", "0000-01-01")),
    ],
)
def test_what_is_no_certain_day_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_date(text)


def test_a_date_that_contradicts_the_stated_order_is_refused():
    with pytest.raises(InputError, match="not a day written DD/MM/YYYY"):
        parse_date("3/14/2026", DateOrder.DAY_FIRST)
