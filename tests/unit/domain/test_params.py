from pathlib import Path

import pytest

from rescind.algorithms.unlearning.registry import prepared_methods
from rescind.backends.params_file import parse_settings, read_params, render_params
from rescind.backends.versioning import STAGES
from rescind.domain.errors import InputError
from rescind.domain.params import Params
from support.federations import params_with

CHECKOUT = Path(__file__).parents[3]


def test_the_checkouts_files_are_the_defaults():
    assert (CHECKOUT / "params.yaml").read_text() == render_params(Params())
    assert (CHECKOUT / "dvc.yaml").read_text() == STAGES.read_text()


def test_settings_survive_the_file_with_their_types(tmp_path):
    settings = ["data.columns.id=007", "data.columns.label=no: #é", "data.ignore=[true, 1.50]", "model.ridge=1e-5"]
    params = params_with(
        parse_settings([*settings, "model.lora.depth=2", "pool.actors=null", "methods.finetune.rounds=2"])
    )
    assert (params.data.columns.id, params.data.ignore, params.model.lora.depth) == ("007", ("true", "1.50"), 2)
    (tmp_path / "params.yaml").write_text(render_params(params))
    assert read_params(tmp_path / "params.yaml") == params


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("federation.client=3", "Did you mean 'clients'"),
        ("rounds=3", "Did you mean 'federation.rounds'"),
        ("federation.rounds=-1", "federation.rounds is '-1'"),
        ("model.ridge=nan", "finite"),
        ("model.lora.depth=deep", "depth is 'deep': input should be 'output' or 'all', or a valid integer"),
        ("data.splits.test=0.9", "nothing to train on"),
        ("methods.finetune.round=1", "methods.finetune.round is not a parameter. Did you mean 'rounds'"),
        ("methods.finetun.rounds=1", "Did you mean 'finetune'"),
        ("erase.methods=exact", "give a list"),
        ("seed", "KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_named_with_its_fix(setting, message):
    with pytest.raises(InputError, match=message):
        prepared_methods(params_with(parse_settings([setting])))


@pytest.mark.parametrize("text", ["seed: 1\nseed: 2\n", "model:\n\thead: mlp\n"])
def test_broken_yaml_names_its_line(tmp_path, text):
    (tmp_path / "params.yaml").write_text(text)
    with pytest.raises(InputError, match="line 2"):
        read_params(tmp_path / "params.yaml")


@pytest.mark.parametrize(
    ("key", "address", "message"),
    [
        ("ledger", "postgresql://me:hunter2@db/x", "PGPASSWORD"),
        ("ledger", "postgresql://db/x?password=hunter2", "PGPASSWORD"),
        ("ledger", "postgresql://me:hunter2/#?@db/x", "PGPASSWORD"),
        ("ledger", "mysql://db/x", "starts with postgresql://"),
        ("mlflow", "https://me:hunter2@mlflow", "PGPASSWORD"),
        ("data", "/mnt/data", "starts with s3://"),
        ("work_pool", "erasures", "needs servers.prefect"),
    ],
)
def test_a_servers_address_is_checked_and_its_password_never_repeated(key, address, message):
    with pytest.raises(InputError, match=message) as refusal:
        params_with({f"servers.{key}": address})
    assert "hunter2" not in str(refusal.value)
