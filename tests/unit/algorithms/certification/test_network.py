"""The constants of a smooth MLP, against an optimiser that tries to break them, and its certificate."""

from dataclasses import replace

import pytest
import torch
from torch.nn.functional import cross_entropy, normalize

from rescind.algorithms.certification.accountant import PrivacyAccountant
from rescind.algorithms.certification.trainer import train_unnoised
from rescind.algorithms.core.layout import Layout
from rescind.algorithms.models.classify.heads import Mlp, smelu
from rescind.domain.certificates import Certificate, NetworkLoss, recompute
from rescind.domain.errors import RetrainNeeded
from support.certified import certified_run
from support.erasures import outcome_of
from support.federations import selector

NETWORK = {"model.head": "mlp", "model.activation": "smelu", "model.hidden": [6], "model.ridge": 0}
NETWORK |= {"certification.radius": 5, "certification.sigma": 50, "federation.rounds": 4}


@pytest.mark.parametrize(("norm", "radius", "hidden"), [(1, 1, 1), (1, 6, 2), (2, 3, 3), (0.3, 10, 4)])
def test_weights_and_inputs_that_are_optimised_to_break_the_constants_come_near_and_no_further(norm, radius, hidden):
    head, draws = Mlp(2, 2, [hidden], smelu), torch.Generator().manual_seed(0)
    layout = Layout(head.shapes)
    proved = NetworkLoss(clip_norm=norm, ridge=0, classes=2, radius=radius, hidden=hidden).constants()

    def loss(weights, features):
        return cross_entropy(head.outputs(layout.unflatten(weights), features[None]), torch.tensor([0]))

    def ratios(point):
        weights = radius * point[2:] / point[2:].norm().clamp(min=1)
        features = norm * normalize(point[:2], dim=0)
        curvatures = torch.linalg.eigvalsh(torch.func.jacrev(torch.func.grad(loss))(weights, features))
        found = torch.stack([torch.func.grad(loss)(weights, features).norm(), curvatures[-1], -curvatures[0]])
        return found / torch.tensor([proved.gradient, proved.smoothness, proved.weak_convexity])

    # An evolution strategy for each constant, since the Hessian jumps where SmeLU's pieces meet.
    best = torch.randn(3, 8, 2 + layout.size, generator=draws, dtype=torch.float64) / 2
    for step in range(40):
        tried = best.repeat(1, 16, 1)
        tried[:, 8:] += 0.9**step * torch.randn(tried[:, 8:].shape, generator=draws, dtype=torch.float64) / 2
        found = torch.vmap(torch.vmap(ratios))(tried).diagonal(dim1=0, dim2=2).T
        best = tried.take_along_dim(found.topk(8).indices[..., None], 1)
    assert (found.amax(1) <= 1).all() and (found.amax(1) > 0.3).all(), found.amax(1)


@pytest.mark.parametrize("mode", ["full_batch", "fedavg"])
def test_r2d_is_certified_and_ends_within_its_bound(tmp_path, mode):
    whole = {"certification.mode": mode, "certification.local_steps": 1, "federation.batch_size": 1000}
    trained = certified_run(tmp_path, NETWORK | whole)
    erasure = trained.erasure(selector("client", "c0"))
    guarantee = outcome_of("r2d", erasure, rewind=2).guarantee
    assert (guarantee.kind, recompute(guarantee.evidence).errors) == ("certified", ())
    unnoised = PrivacyAccountant.load(erasure.state_store).unnoised
    distance = torch.dist(unnoised, train_unnoised(erasure.federation, trained.params).weights)
    assert 0 < distance < guarantee.evidence["sensitivity"] and unnoised.norm() <= 5 + 1e-9

    (release,) = (certificate := Certificate.from_json(guarantee.evidence)).releases
    for change in ({"trained_in": "float32"}, {"constants": replace(release.constants, weak_convexity=0.0)}):
        assert recompute(replace(certificate, releases=(replace(release, **change),)).to_json()).errors


@pytest.mark.parametrize(
    ("method", "change"),
    [
        ("d2d", {}),
        ("r2d", {"model.hidden": [6, 6]}),
        ("r2d", {"certification.radius": None}),
        ("r2d", {"federation.learning_rate": 1}),
    ],
)
def test_outside_the_proof_it_is_empirical(tmp_path, method, change):
    erasure = certified_run(tmp_path, NETWORK | change).erasure(selector("client", "c0"))
    assert outcome_of(method, erasure).guarantee.kind == "empirical"


def test_a_network_that_an_earlier_release_trained_gets_no_certificate(tmp_path):
    erasure = certified_run(tmp_path, NETWORK).erasure(selector("client", "c0"))
    accountant = PrivacyAccountant.load(erasure.state_store)
    replace(accountant, unnoised=accountant.unnoised.float()).store(erasure.state_store)
    assert outcome_of("r2d", erasure).guarantee.kind == "empirical"


def test_after_long_training_only_retraining_serves(tmp_path):
    erasure = certified_run(tmp_path, NETWORK | {"federation.rounds": 100, "certification.sigma": 0.01}).erasure(
        selector("client", "c0")
    )
    with pytest.raises(RetrainNeeded):
        outcome_of("r2d", erasure)
