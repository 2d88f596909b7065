from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load, save

from rescind.algorithms.federation.codec import Malformed, Message, Unsendable, encode
from rescind.algorithms.federation.scope import Part, Scope
from support.federations import selector


@dataclass(frozen=True)
class Parcel:
    scope: Scope
    tallies: Sequence[Counter[str]]
    means: Mapping[Part, float | None]
    weights: torch.Tensor


PARCEL = Parcel(
    Scope(frozenset({selector("subject", "s")}), halvings=(1, 2)),
    (Counter(a=2),),
    {Part.TEST: 0.1, Part.FORGET: None},
    torch.tensor([0.1, 2.0], dtype=torch.float64),
)
SENT = encode("test", {"value": PARCEL}, {"value": Parcel})


def with_text(change):
    arrays = load(SENT)
    return save(arrays | {"tree": np.frombuffer(change(arrays["tree"].tobytes()), np.uint8)})


def test_a_value_comes_back_as_it_went():
    back = Message(SENT).read({"value": Parcel})["value"]
    assert [*vars(back).values()][:3] == [*vars(PARCEL).values()][:3]
    assert torch.equal(back.weights, PARCEL.weights) and back.weights.dtype == torch.float64


@pytest.mark.parametrize("kind", [Scope, Callable[[], None], str, list[int]])
def test_the_receiver_s_type_decides_and_not_the_message(kind):
    with pytest.raises(Malformed):
        Message(SENT).read({"value": kind})


def test_a_function_must_be_declared_to_be_sent_or_named():
    kind = {"value": Callable[..., object]}
    with pytest.raises(Unsendable):
        encode("test", {"value": eval}, kind)
    with pytest.raises(Malformed):
        Message(with_text(lambda _: b'[1, "test", {"value": ["builtins.eval", {}]}]')).read(kind)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.integers(0, 400), st.binary(max_size=3), st.integers(0, 3))
def test_a_damaged_message_is_a_parcel_or_malformed(place, inserted, cut):
    try:
        found = Message(with_text(lambda text: text[:place] + inserted + text[place + cut :])).read({"value": Parcel})
    except Malformed:
        return
    assert isinstance(found["value"], Parcel)
