import os
import time
from contextlib import closing

import psutil
import pytest
import torch

from rescind.algorithms.core.model import Model
from rescind.algorithms.core.state_store import StateStore
from rescind.algorithms.federation.fedavg import Update, average, fedavg, finite_updates, sample_clients
from rescind.algorithms.federation.federation import Federation
from rescind.algorithms.federation.local_sgd import LocalTrainingConfig, full_gradient
from rescind.algorithms.federation.pool import LocalPool
from rescind.algorithms.federation.scope import Scope
from rescind.algorithms.federation.shards import Shards
from rescind.algorithms.federation.site import client_sites, server_site
from rescind.algorithms.training import train
from rescind.backends.ray import pool as ray_pool
from rescind.backends.ray.pool import RayPool
from rescind.backends.ray.runtime import ray_runtime
from rescind.domain.errors import RunFailed
from rescind.domain.params.operation import PoolParams
from support import pairs, user_models
from support.federations import Trained, federation_of, params_with, selector, visits
from support.workspaces import run


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return federation_of(visits(), params_with(), tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def earlier_sockets():
    """Those open before Ray starts, such as another test's to the model hub."""
    return {(one.laddr, one.raddr) for one in psutil.Process().net_connections()}


@pytest.fixture(scope="module")
def on_ray(local, earlier_sockets):
    shards = Shards.open(local.server.path.parent)
    # As when a program calls one flow after another: the tests run on the second start.
    with ray_runtime():
        pass
    with ray_runtime():
        yield Federation.open(RayPool(client_sites(shards), PoolParams(actors=2, cpus=0.5)), server_site(shards))


class Reversed(LocalPool):
    def attempt(self, job, assignments):
        return super().attempt(job, dict(reversed(assignments.items())))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model.head": "softmax", "federation.client_fraction": 0.5},
        {"model.head": "mlp"},
        {"model.factory": f"{user_models.HERE}:normalised", "federation.optimizer": "adamw"},
    ],
)
def test_weights_are_the_same_in_process_on_ray_and_in_any_order(local, on_ray, tmp_path, settings):
    params = params_with({"federation.rounds": 4, **settings})
    backwards = Federation.open(Reversed(list(local.pool.host.sites.values())), local.server)
    assert len({train(one, params, StateStore(tmp_path)).digest for one in (local, on_ray, backwards)}) == 1


def test_adapters_are_the_same_in_process_and_on_ray_however_the_calls_are_cut(on_ray, tmp_path, monkeypatch):
    here = pairs.federation_of(pairs.embedding_pairs(150, width=50), tmp_path)
    task = pairs.fitted(here)
    start, schedule = Model(task, task.initial_weights(0)), LocalTrainingConfig(0, 0.01, local_epochs=2, batch_size=16)
    expected = fedavg(here, start, schedule, 3).digest
    with closing(RayPool(list(here.pool.host.sites.values()), PoolParams(actors=1, cpus=0.25))) as pool:
        for clients_per_call in (1, 2):
            monkeypatch.setattr(ray_pool, "_CLIENTS_PER_CALL", clients_per_call)
            assert fedavg(Federation.open(pool, here.server), start, schedule, 3).digest == expected


def test_tensors_cross_ray_unchanged_and_can_be_written_to(on_ray):
    matrix = torch.randn(300, 200, generator=torch.Generator().manual_seed(0))
    sent = [matrix, matrix.T, matrix[3:, 5], matrix[0, 0], torch.empty(0, 4), matrix.double(), matrix.bfloat16()]
    sent += [matrix > 0, torch.arange(5), matrix.clone().requires_grad_(), matrix.cfloat().conj().imag]

    def traits(tensor):
        return tensor.dtype, tensor.stride(), tensor.storage_offset(), tensor.requires_grad, tensor.is_neg()

    back = on_ray.run(lambda site, tensors: tensors, ["c0"], tensors=sent)["c0"]
    assert list(map(traits, back)) == list(map(traits, sent))
    assert all(map(torch.equal, back, sent))
    assert torch.equal(back[0].mul_(2), 2 * matrix)


def test_many_clients_share_long_lived_actors_and_replies_keep_their_order(on_ray):
    def slow_first(site):
        time.sleep(0.3 * (site.name == "c0"))
        return os.getpid()

    first = on_ray.run(slow_first)
    assert (list(first), len(set(first.values()) - {os.getpid()})) == (["c0", "c1", "c2", "c3"], 2)
    assert on_ray.run(slow_first) == first


def test_ray_listens_on_loopback_only_and_is_left_running_for_its_starter(on_ray, earlier_sockets):
    import ray

    with ray_runtime():
        pass
    assert ray.is_initialized()
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [one for process in processes if process.status() != "zombie" for one in process.net_connections()]
    sockets = [one for one in sockets if (one.laddr, one.raddr) not in earlier_sockets]
    addresses = {end.ip.removeprefix("::ffff:") for one in sockets for end in (one.laddr, one.raddr) if end}
    assert "127.0.0.1" in addresses and addresses <= {"127.0.0.1", "::1"}


JOIN = """
import sys
from pathlib import Path
from rescind.backends.ray.runtime import ray_runtime
from rescind.backends.ray.pool import RayPool
from rescind.algorithms.core.state_store import StateStore
from rescind.algorithms.federation.federation import Federation
from rescind.algorithms.federation.shards import Shards
from rescind.algorithms.federation.site import client_sites, server_site
from rescind.algorithms.training import train
from rescind.domain.params import Params
from rescind.domain.params.operation import PoolParams

shards = Shards.open(Path(sys.argv[2]))
with ray_runtime(sys.argv[1]):
    federation = Federation.open(RayPool(client_sites(shards), PoolParams(actors=1, cpus=0.25)), server_site(shards))
    print(train(federation, Params(), StateStore(Path("archive"))).digest)
"""


def test_another_process_joins_the_cluster_by_its_address(local, on_ray, tmp_path, monkeypatch):
    import ray

    # The cluster's home holds its token.
    monkeypatch.setenv("HOME", ray.get_runtime_context().get_temp_dir())
    joined = run("python", "-c", JOIN, ray.get_runtime_context().gcs_address, local.server.path.parent, cwd=tmp_path)
    assert train(local, params_with(), StateStore(tmp_path / "here")).digest in joined.stdout
    assert on_ray.run(lambda site: site.name)["c0"] == "c0"


@pytest.mark.parametrize(("where", "dies"), [("local", False), ("on_ray", False), ("on_ray", True)])
def test_a_failed_client_is_tried_again(request, tmp_path, monkeypatch, where, dies):
    # An actor that dies takes its waiting calls with it.
    monkeypatch.setattr(ray_pool, "_CLIENTS_PER_CALL", 1)

    def fails_once(site):
        if site.name == "c1" and not (tmp_path / "failed").exists():
            (tmp_path / "failed").touch()
            os._exit(1) if dies else 1 / 0
        return site.name

    assert list(request.getfixturevalue(where).run(fails_once).values()) == ["c0", "c1", "c2", "c3"]


@pytest.mark.parametrize("where", ["local", "on_ray"])
def test_a_client_that_keeps_failing_fails_the_run(request, where):
    with pytest.raises(RunFailed, match=r"3 tries.*client 'c1': ZeroDivisionError"):
        request.getfixturevalue(where).run(lambda site: 1 / (site.name != "c1"))


def test_divergence_gives_no_model(local, tmp_path):
    params = params_with({"model.solver": "fedavg", "federation.learning_rate": 1e30})
    with pytest.raises(RunFailed, match="diverged"):
        train(local, params, StateStore(tmp_path))


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("place", [0, 500, 1002])
def test_one_value_that_is_not_finite_stops_a_round(bad, place):
    updates = {"c0": Update(torch.full((1003,), 3e38), 1)}
    assert finite_updates(updates, 0, 0.1) is updates
    updates["c0"].vector[place] = bad
    with pytest.raises(RunFailed, match="diverged on client 'c0'"):
        finite_updates(updates, 0, 0.1)


def test_the_average_is_weighted_by_records():
    assert average([Update(torch.tensor([4.0, 0.0]), 3), Update(torch.tensor([0.0, 8.0]), 1)]).tolist() == [3, 2]


def test_one_full_batch_round_is_one_step_of_pooled_gradient_descent(local, tmp_path):
    settings = {"rounds": 1, "local_epochs": 1, "batch_size": 1000, "learning_rate": 0.25}
    model = train(local, params_with({"model.solver": "fedavg", "federation": settings}), StateStore(tmp_path))
    sites = [site.records(model.task) for site in local.pool.host.sites.values()]
    tensors = {name: torch.cat([one[name] for one in sites]) for name in ("features", "label")}
    pooled = type(sites[0])(tensors, *[torch.cat([one.streams for one in sites])] * 2)
    torch.testing.assert_close(model.weights, -0.25 * full_gradient(model.task, model.weights * 0, pooled))


def test_an_emptied_client_drops_out_and_retraining_equals_a_fresh_run(local, tmp_path):
    params = params_with({"model.head": "mlp", "federation.rounds": 4, "federation.client_fraction": 0.5})
    subjects = [f"s{number}" for number in (0, 4, 8, *range(1, 300, 4))]
    without = local.within(Scope(forget=frozenset(selector("subject", name) for name in subjects)))
    assert without.clients() == ["c0", "c2", "c3"]
    turns = [sample_clients(without, LocalTrainingConfig(0, 1, client_fraction=0.5), index) for index in range(20)]
    assert {len(turn) for turn in turns} == {2} and len(set(map(frozenset, turns))) == 3

    kept = visits().filter([name not in subjects for name in visits()["subject"].to_pylist()])
    assert (
        train(without, params, StateStore(tmp_path / "archive")).digest == Trained(kept, params, tmp_path).model.digest
    )


def test_an_actor_that_asked_for_no_gpu_sees_none(on_ray):
    assert set(on_ray.run(lambda _: os.environ.get("CUDA_VISIBLE_DEVICES")).values()) == {""}
