"""The first promise: a program written against a release keeps working."""

from dataclasses import dataclass

import pytest

from releases import command_line, params, python_api
from releases.json_values import changed_values, keys_of, lost_keys
from support.releases import RELEASES, recorded

pytestmark = pytest.mark.parametrize("release", RELEASES)


def test_every_public_name_takes_the_calls_that_it_took(release):
    names = recorded("python", release)
    found = {name: python_api.breaks(entry, python_api.resolve(name)) for name, entry in names.items()}
    assert len(found) > 50
    assert {name: breaks for name, breaks in found.items() if breaks} == {}


def test_every_command_takes_the_lines_that_it_took(release):
    today = command_line.snapshot()
    found = {name: command_line.breaks(entry, today[name]) for name, entry in recorded("commands", release).items()}
    assert {name: breaks for name, breaks in found.items() if breaks} == {}


def test_every_param_keeps_its_name_default_and_words(release):
    assert params.breaks(recorded("params", release), params.snapshot()) == []


def test_the_comparisons_notice_a_break(release):
    @dataclass
    class Wish:
        value: str
        kind: str
        ticket: str

    breaks = python_api.breaks(recorded("python", release)["rescind.tasks.requests:Wish"], Wish)
    assert {"the argument kind has moved", "received is gone", "ticket is new and required"} <= set(breaks)
    erase = recorded("commands", release)["rescind erase"]
    without_flag = {name: entry for name, entry in erase.items() if name != "--dry-run"}
    assert command_line.breaks(erase, without_flag) == ["--dry-run is gone"]
    today = params.snapshot()
    assert params.breaks(recorded("params", release), today | {"seed": {"default": "1", "words": []}})
    assert lost_keys(keys_of({"a": [{"b": 1}]}), {"a": [{"b": "1"}], "c": 2}) == [".a[].b: number"]
    assert changed_values({"a": [1]}, {"a": [True], "b": 2}) == [".a[0] was 1, and is True"]
