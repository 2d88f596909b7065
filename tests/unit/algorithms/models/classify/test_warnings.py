import pytest

from support.federations import Trained, params_with, visits


@pytest.mark.parametrize(
    ("values", "settings", "warning"),
    [
        (["34."] * 100, {}, None),
        (["34 kg", "34 kg", *map(str, range(20))] * 5, {}, "is read as categories"),
        (["34 kg", "34 kg", *map(str, range(20))] * 5, {"data.categorical": ["odd"]}, None),
        ([f"name {row}" for row in range(100)], {}, "is unused"),
    ],
)
def test_training_points_out_a_column_that_was_probably_misread(tmp_path, values, settings, warning):
    params = params_with(settings)
    model = Trained(visits(len(values)).append_column("feature:odd", [values]), params, tmp_path).model
    assert [warning in message and "'odd'" in message for message in model.task.warnings(params)] == [True] * bool(
        warning
    )
