"""What the KubeRay manifest promises. Neither Kubernetes nor Ray is started."""

import json
import os
import re
import shlex

import pytest
import yaml

from rescind.backends.params_file import parse_settings
from rescind.domain.params import Params
from rescind.domain.params.parser import overridden, parse


@pytest.fixture
def text(checkout):
    return (checkout / "infra/ray-cluster.yaml").read_text()


@pytest.fixture
def groups(text):
    """The head, then the workers."""
    (cluster,) = of_kind(text, "RayCluster")
    return [cluster["spec"]["headGroupSpec"], *cluster["spec"]["workerGroupSpecs"]]


def of_kind(text, kind):
    return [one for one in yaml.safe_load_all(text) if one["kind"] == kind]


def container(group):
    """KubeRay starts Ray in the first."""
    return group["template"]["spec"]["containers"][0]


def variables(group):
    return {one["name"]: one.get("value", one.get("valueFrom")) for one in container(group)["env"]}


def start_options(group):
    """What Ray's own parser makes of the command that KubeRay would give to a shell."""
    # Ray reads this once, on import, and later tests in this process start it.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    from ray.scripts.scripts import start

    flags = [
        f"--{name}" if value == "true" and name != "include-dashboard" else f"--{name}={value}"
        for name, value in group["rayStartParams"].items()
    ]
    return start.make_context("start", shlex.split(" ".join(flags))).params


def test_it_names_the_tested_version_of_ray(checkout, text):
    (cluster,) = of_kind(text, "RayCluster")
    assert f"ray=={cluster['spec']['rayVersion']}" in (checkout / "constraints.txt").read_text().splitlines()


def test_every_node_needs_the_token_and_reports_no_usage(text, groups):
    assert not of_kind(text, "Secret")
    for group in groups:
        given = variables(group)
        assert (given["RAY_AUTH_MODE"], list(given["RAY_AUTH_TOKEN"])) == ("token", ["secretKeyRef"])
        assert (given["RAY_USAGE_STATS_ENABLED"], given["RAY_USAGE_STATS_REPORT_URL"]) == ("0", "")
        assert group["template"]["spec"]["securityContext"]["runAsNonRoot"]
        for probe in ("readinessProbe", "livenessProbe"):
            assert container(group)[probe]["tcpSocket"]["port"] == start_options(group)["node_manager_port"]


def test_the_head_has_no_dashboard_and_asks_no_metadata_address(text, groups):
    head, name = groups[0], "ray_bootstrap_config.yaml"
    options = start_options(head)
    assert (options["include_dashboard"], options["disable_usage_stats"], options["num_cpus"]) == (False, True, 0)
    (mount,) = [one for one in container(head)["volumeMounts"] if one.get("subPath") == name]
    (volume,) = [one for one in head["template"]["spec"]["volumes"] if one["name"] == mount["name"]]
    (files,) = of_kind(text, "ConfigMap")
    assert mount["mountPath"] == f"{variables(head)['HOME']}/{name}"
    assert (files["metadata"]["name"], files["data"][name]) == (volume["configMap"]["name"], "{}")


def test_the_suggested_settings_fit_the_workers(text, groups):
    pool = parse(Params, overridden({}, parse_settings(re.findall(r"^# +(pool\..*)", text, re.MULTILINE)))).pool
    workers = groups[1:]
    offered = [name for group in workers for name in json.loads(start_options(group)["resources"])]
    assert sorted(pool.nodes.values()) == offered and "*" in pool.nodes
    for group in workers:
        assert 0 < pool.gpus <= int(container(group)["resources"]["limits"]["nvidia.com/gpu"])
        assert [one["mountPath"] for one in container(group)["volumeMounts"]] == [pool.cache]
        assert all("emptyDir" in volume for volume in group["template"]["spec"]["volumes"])


def test_the_service_runs_beside_the_head_and_shares_its_node(text, groups):
    ray, serve = groups[0]["template"]["spec"]["containers"]
    (service,), (port,) = of_kind(text, "Service"), serve["ports"]
    assert f"serve --host=0.0.0.0 --port={port['containerPort']}" in serve["command"][-1]
    assert service["spec"]["ports"][0]["targetPort"] == port["name"] and "type" not in service["spec"]
    assert all(serve[key] == ray[key] for key in ("volumeMounts", "env", "image", "securityContext"))
    assert {"/tmp/ray", "/dev/shm", "/workspace"} <= {mount["mountPath"] for mount in serve["volumeMounts"]}


def test_the_policies_let_only_callers_in_and_name_no_outside_address(text):
    nodes = {"matchLabels": {"ray.io/cluster": of_kind(text, "RayCluster")[0]["metadata"]["name"]}}
    policies = [one["spec"] for one in of_kind(text, "NetworkPolicy")]
    assert (policies[0]["podSelector"], policies[0]["policyTypes"]) == (nodes, ["Ingress", "Egress"])
    among_nodes, from_callers = (rule for one in policies for rule in one.get("ingress", ()))
    assert (among_nodes, from_callers["ports"]) == (
        {"from": [{"podSelector": nodes}]},
        [{"protocol": "TCP", "port": 8080}],
    )
    assert all(peer["podSelector"]["matchLabels"] for peer in from_callers["from"])
    for rule in (rule for one in policies for rule in one.get("egress", ())):
        assert rule["to"] and all(peer["podSelector"]["matchLabels"] for peer in rule["to"])
