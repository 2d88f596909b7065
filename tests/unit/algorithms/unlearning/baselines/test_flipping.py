from dataclasses import replace

import pytest
import torch
from torch.nn.functional import one_hot
from torch.testing import assert_close

from rescind.algorithms.core.task import Records
from rescind.algorithms.federation.fedavg import fedavg
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.unlearning.baselines.label_flip import mislabelled, with_wrong_captions, with_wrong_labels
from rescind.domain.errors import InputError
from support.erasures import outcome_of, record_selectors, records_at, site_of
from support.federations import selector

C0 = selector("client", "c0")


def records_with(**tensors):
    streams = torch.arange(len(next(iter(tensors.values()))))
    return Records(tensors, streams, streams)


def pairs_of(images):
    """A record's caption is its image's number."""
    keys = torch.tensor(images)
    return records_with(image_key=keys, text=keys[:, None, None], captions=keys + 1)


@pytest.mark.parametrize(("label", "others"), [(0, [1, 3, 4]), (3, [0, 1, 4]), (4, [0, 1, 3]), (-1, [0, 1, 3, 4])])
def test_wrong_labels_are_uniform_over_the_other_classes_that_are_not_erased(label, others):
    records = records_with(label=torch.full((3000,), label))
    values, counts = with_wrong_labels(records, torch.tensor([0, 1, 3, 4]), 0)["label"].unique(return_counts=True)
    assert values.tolist() == others
    assert_close(counts / 3000, torch.full((len(others),), 1 / len(others)), atol=0.03, rtol=0)


@pytest.mark.parametrize("seed", range(5))
def test_captions_are_deranged_even_when_an_image_fills_most_rows(seed):
    for images in ([0, 1], list(range(9)), [7, 7, 2, 7, 7, 5]):
        swapped = with_wrong_captions(pairs_of(images), seed)
        given = swapped["text"].flatten()
        assert (given != swapped["image_key"]).all()
        assert set(given.tolist()) == set(images)
        assert torch.equal(swapped["captions"], given + 1)


def test_with_no_wrong_answer_to_give_it_stops():
    with pytest.raises(InputError, match="a forget client has one"):
        with_wrong_captions(pairs_of([4, 4]), 0)
    with pytest.raises(InputError, match="one class"):
        with_wrong_labels(records_with(label=torch.tensor([0])), torch.tensor([0]), 0)


def test_a_lone_pair_borrows_a_retained_caption(retrieval):
    erasure = retrieval.erasure(*record_selectors(retrieval.federation, "c1", 1))
    swapped = mislabelled(site_of(erasure.federation, "c1"), erasure.model.task, 0)
    assert torch.equal(swapped["image"], records_at(erasure, "c1")["image"])
    assert swapped["text"][0, 0].tolist() in records_at(erasure, "c1", Part.RETAINED)["text"][:, 0].tolist()


def test_flipping_by_hand(softmax):
    erasure = softmax.erasure(C0)
    wrong = mislabelled(site_of(erasure.federation, "c0"), erasure.model.task, softmax.params.seed)
    assert (wrong["label"] != records_at(erasure, "c0")["label"]).all()
    features, weights = wrong["features"], erasure.model.weights
    errors = (features @ weights.view(3, -1).T).softmax(dim=1) - one_hot(wrong["label"], 3)
    misled = replace(erasure.model, weights=weights - 0.5 * (errors.T @ features).flatten() / 100, rounds=5)
    expected = fedavg(erasure.federation, misled, erasure.schedule, 2).weights
    assert_close(outcome_of("flipping", erasure, epochs=1, step_scale=0.5, rounds=2).model.weights, expected)
