import pytest

from rescind.backends.params_file import read_params
from rescind.domain.errors import InputError

CLEAN = "seed: 3\ndata:\n  columns:\n    subject: prénom\nmodel:\n  greyscale: true\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "---\n" + CLEAN.replace("\n", "  \n\n").replace("true", "TRUE").replace("3", '"3"'),
    ],
)
def test_every_form_gives_the_clean_params(save, text):
    params = read_params(save("params.yaml", text))
    assert (params.seed, params.data.columns.subject, params.model.greyscale) == (3, "prénom", True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("  grey", "\tgrey"), "line 6: .*Use spaces, not tabs"),
        (CLEAN.replace("seed: ", "seed:\u00a0"), "line 1: .*no-break"),
        (CLEAN.replace("seed: ", "seed:"), "line 1: .*space after the colon"),
        (CLEAN.replace("seed: ", "seed = "), "line 1: .*`key: value`"),
        (CLEAN.replace("seed", "Seed"), "Seed is not a parameter. Did you mean 'seed'"),
        (CLEAN + "data:\n  ignore: [a]\n", 'line 7: .*duplicate key "data"'),
        (CLEAN.replace("prénom", "2026-13-01"), "Put it in quotes"),
        ('data:\n  source: "C:\\data\\visits.csv"\n', "line 2: .*single quotes"),
        ("schedule:\n  cron: */5 * * * *\n", "line 2: .*in quotes"),
        (CLEAN.encode("utf-16"), "Save the file as UTF-8"),
        (CLEAN.encode("cp1252"), "line 4 is not UTF-8"),
        ("", "is empty"),
        ("#" * 2**21, "the limit is 1 MiB"),
    ],
    ids=range(13),
)
def test_a_slip_is_named_with_its_fix(save, content, message):
    with pytest.raises(InputError, match=message):
        read_params(save("params.yaml", content))
