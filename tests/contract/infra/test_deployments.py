"""infra/prefect.yaml says what `rescind serve` registers."""

import pytest
import yaml
from prefect.cli.deploy._models import DeploymentConfig, PrefectYamlModel
from prefect.events import DeploymentEventTrigger
from prefect.flows import load_flow_from_entrypoint

from rescind.backends import QUIET
from rescind.domain.params import Params
from rescind.flows.serve import scheduled_compare_flow, scheduled_erase_flow
from rescind.tasks.comparison.triggered import DUE_EVENT


@pytest.fixture
def deployments(checkout):
    written = yaml.safe_load((checkout / "infra/prefect.yaml").read_text())
    # Prefect passes over a key that it does not know.
    assert all(one.keys() <= DeploymentConfig.model_fields.keys() for one in written["deployments"])
    return PrefectYamlModel.model_validate(written).deployments


def test_the_entry_points_are_the_served_flows(deployments):
    flows = [load_flow_from_entrypoint(one.entrypoint) for one in deployments]
    assert flows == [scheduled_erase_flow, scheduled_compare_flow]
    assert [list(one.parameters) for one in deployments] == [flow.parameters.required for flow in flows]


def test_they_run_on_the_default_schedule_and_on_the_rules_event(deployments):
    erase, compare = deployments
    default = Params().schedule
    assert [(one.cron, one.timezone) for one in erase.schedules] == [(default.cron, default.timezone)]
    assert compare.schedules == []
    assert [DeploymentEventTrigger(**one).expect for one in compare.triggers] == [{DUE_EVENT}]


def test_prefects_telemetry_is_off_before_a_run_imports_rescind(deployments):
    switches = {name: value for name, value in QUIET.items() if name.startswith(("PREFECT_", "DO_NOT_TRACK"))}
    assert [one.work_pool.job_variables["env"] for one in deployments] == [switches, switches]
