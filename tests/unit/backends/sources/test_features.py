import pytest

from rescind.backends.sources import read_source
from rescind.backends.sources.roles import read_column
from rescind.domain.errors import InputError


def feature(save, *cells):
    source = read_source(save("t.csv", "id;x\n" + "".join(f"{row};{cell}\n" for row, cell in enumerate(cells))))
    return read_column(source, "x", "feature:x").to_pylist()


def test_a_category_is_the_same_in_either_unicode_form(save):
    assert feature(save, "Zu\u0308rich", "Zürich", "") == ["Zürich", "Zürich", None]


@pytest.mark.parametrize(
    "days",
    [
        ("14/03/2024", "02/01/2024"),
        ("3/14/2024", "1/2/2024"),
        ("2024/3/14", "2 Jan 2024"),
        ("March 14, 2024", "2024-01-02"),
    ],
)
def test_a_day_is_the_same_category_in_any_spelling(save, days):
    others = ["unknown", "1.2.10", "40.50.2024", "20240314", "2024-03-14 09:30"]
    assert feature(save, *days, *others, "") == ["2024-03-14", "2024-01-02", *others, None]


@pytest.mark.parametrize("days", [("02/01/2024", "03/03/2024"), ("14/03/2024", "3/14/2024")])
def test_days_that_do_not_show_their_order_are_refused(save, days):
    with pytest.raises(InputError, match=r"Column 'x': .*day or the month"):
        feature(save, *days)
