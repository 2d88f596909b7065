import pytest

from rescind.backends.ray.placement import seats_for
from rescind.domain.errors import InputError
from rescind.domain.params.operation import PoolParams

CLIENTS = ["a", "b", "c", "d"]
NORTH, SOUTH = {"CPU": 4, "GPU": 1, "north": 1}, {"CPU": 1, "south": 1}


def outline(cluster, **settings):
    seats = seats_for(CLIENTS, PoolParams(**settings), cluster)
    return [("".join(seat.clients), *seat.options["resources"], seat.options["num_gpus"]) for seat in seats]


def test_clients_go_to_their_labels_and_share_only_the_cards_there():
    labels = {"d": "south", "*": "north"}
    assert outline([NORTH, SOUTH], nodes=labels) == [(name, "north", 0.333) for name in "abc"] + [("d", "south", 0)]
    assert outline([NORTH], gpus=0.5) == [("ac", 0.5), ("bd", 0.5)]
    assert outline([NORTH | {"south": 1}], nodes=labels) == [
        ("ac", "north", 0.25),
        ("b", "north", 0.25),
        ("d", "south", 0.5),
    ]


def test_actors_fit_node_by_node_and_not_in_the_sum():
    assert len(outline([{"CPU": 3}] * 2, cpus=2)) == 2
    assert outline([{"CPU": 4, "GPU": 3}]) == [(name, 0.5) for name in CLIENTS]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"nodes": {"a": "north"}}, "no node for the client 'b'"),
        ({"nodes": {"*": "east"}}, "resource 'east'"),
        ({"nodes": {"*": "south"}, "gpus": 0.5}, "do not fit"),
    ],
)
def test_what_could_never_start_is_refused_at_once(settings, message):
    with pytest.raises(InputError, match=message):
        outline([NORTH, SOUTH], **settings)


@pytest.mark.parametrize(
    ("settings", "node", "actors", "gpus"),
    [
        (PoolParams(), {"CPU": 2}, 2, 0),
        (PoolParams(), {"CPU": 64, "GPU": 3}, 8, 0.333),
        (PoolParams(cpus=0.5, gpus=0.25), {"CPU": 64, "GPU": 1}, 4, 0.25),
        (PoolParams(actors=50), {"CPU": 16}, 10, 0),
    ],
)
def test_actors_and_gpu_shares_fit_one_machine(settings, node, actors, gpus):
    assert [seat.options["num_gpus"] for seat in seats_for(list("abcdefghij"), settings, [node])] == [gpus] * actors


@pytest.mark.parametrize("settings", [PoolParams(gpus=0.5), PoolParams(cpus=4), PoolParams(actors=3)])
def test_shares_that_cannot_fit_are_refused_rather_than_awaited(settings):
    with pytest.raises(InputError, match="do not fit"):
        seats_for(CLIENTS, settings, [{"CPU": 2}])
