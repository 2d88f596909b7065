"""What every registered method promises, in every setting that it accepts."""

import json
import re
import shutil
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from torch.testing import assert_close

from rescind.algorithms.certification.accountant import PrivacyAccountant
from rescind.algorithms.core.model import Model
from rescind.algorithms.core.state_store import client_key
from rescind.algorithms.federation.partition import placed
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.federation.site import Site
from rescind.algorithms.unlearning.apply import apply, erasure_errors, model_errors
from rescind.algorithms.unlearning.registry import configured, method_types
from rescind.algorithms.unlearning.stepwise.method import Stepwise
from rescind.domain.errors import Refusal, RetrainNeeded
from rescind.domain.guarantees import GuaranteeKind
from rescind.domain.params.parser import as_values, parse
from rescind.domain.requests import RequestKind
from rescind.domain.schema import IDENTIFYING_COLUMN, SERVER_SPLITS
from support import user_models
from support.certified import CERTIFIED
from support.erasures import RETRIEVE, captioned, with_lock
from support.federations import Trained, costs, federation_of, next_erasure, params_with, selector, visits
from support.site_stores import federation_at_sites
from support.speech import TRANSCRIBE, spoken

TINY = {"federation.rounds": 4, "federation.local_epochs": 1, "data.splits.holdout": 0.2}
TINY |= {f"methods.{name}.max_steps": 2 for name, kind in method_types().items() if issubclass(kind, Stepwise)}
SETTINGS = {
    "closed-form": {},
    "kernel closed-form": {"model.head": "kernel", "model.random_features": 64},
    "cca closed-form": {**RETRIEVE, "model.head": "cca"},
    "ridge": {"model.solver": "fedavg"},
    "softmax": {"model.head": "softmax", "federation.client_fraction": 0.75},
    "mlp": {"model.head": "mlp", "model.hidden": [6], "federation.batch_size": 16},
    "factory": {"model.factory": f"{user_models.HERE}:normalised", "federation.optimizer": "adamw"},
    "regress": {"task": "regress", "model.head": "mlp", "model.hidden": [6]},
    "regress closed-form": {"task": "regress", "model.head": "kernel", "model.random_features": 64},
    "retrieve": {**RETRIEVE, "federation.batch_size": 16, "federation.learning_rate": 0.1},
    "transcribe": {**TRANSCRIBE, "federation.rounds": 1},
    "descent": {**CERTIFIED, "certification.sigma": 0.5},
    "residual": {**CERTIFIED, "model.head": "ridge", "federation.rounds": 4, "certification.mode": "residual"},
}
AT_SITES = ("kernel closed-form", "softmax", "retrieve", "descent", "residual")
SETTINGS |= {f"sites, {setting}": SETTINGS[setting] for setting in AT_SITES}
# Each site ranks against its own test images, so each needs a few.
SETTINGS["sites, retrieve"] = SETTINGS["retrieve"] | {"data.splits.test": 0.3}
RUN_AT_SITES = ("retrain", "exact", "fedremoval", "ease", "r2d", "orthograd")
PARAMS = {setting: params_with(TINY | overrides) for setting, overrides in SETTINGS.items()}
# To an empirical method, one mode of certified training is like another. OrthoGrad's baselines differ from it only in
# their step, so it stands for them in the settings that vary the training.
SHARE_ORTHOGRADS_LOOP = {name for name, kind in method_types().items() if issubclass(kind, Stepwise)} - {"orthograd"}
CASES = [
    (name, setting)
    for setting in SETTINGS
    for name, kind in method_types().items()
    if setting not in ("residual", "regress closed-form") or kind.guarantee is not GuaranteeKind.EMPIRICAL
    if name in RUN_AT_SITES or not setting.startswith("sites")
    if setting != "sites, residual" or kind.guarantee is not GuaranteeKind.EMPIRICAL
    if name not in SHARE_ORTHOGRADS_LOOP or setting not in ("ridge", "softmax", "descent")
]
ACCEPTED = [case for case in CASES if not model_errors(configured(case[0], PARAMS[case[1]]), PARAMS[case[1]])]
MAIN = ("closed-form", "kernel closed-form", "cca closed-form", "softmax", "retrieve", "descent")
"""The settings that get every kind of request."""
LEAVER = selector("client", "c0")
ROUNDING = {"rtol": 0, "atol": 1e-6}


def cases(pairs):
    return pytest.mark.parametrize(("name", "setting"), pairs)


@cache
def table(setting):
    """With its splits drawn. The server's records belong to no client."""
    makers = {"retrieve": (captioned, 200), "transcribe": (spoken, 60), "regress": (costs, 200)}
    make, count = makers.get(PARAMS[setting].task, (visits, 200))
    records = placed(make(count), PARAMS[setting])
    splits = ["public"] if setting.startswith("sites") else [split.value for split in SERVER_SPLITS]
    at_server = pc.is_in(records["split"], pa.array(splits))
    clients = pc.if_else(at_server, None, records["client"])
    return records.drop_columns("client").append_column("client", clients)


def value_to_forget(setting, kind):
    """Of the first training record of c0."""
    own = table(setting).filter((pc.field("client") == "c0") & (pc.field("split") == "train"))
    return own[IDENTIFYING_COLUMN[kind]][0].as_py()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Given a kind of request, a model that never saw its records."""

    @cache
    def of(setting, without=None):
        records = table(setting)
        if without:
            column = pc.field(IDENTIFYING_COLUMN[without])
            records = records.filter(column.is_null() | (column != value_to_forget(setting, without)))
        federate = federation_at_sites if setting.startswith("sites") else federation_of
        return Trained(records, PARAMS[setting], tmp_path_factory.mktemp(setting), federate)

    return of


@pytest.fixture(scope="module")
def trained_at_sites(tmp_path_factory):
    return cache(
        lambda setting: Trained(table(setting), PARAMS[setting], tmp_path_factory.mktemp("sites"), federation_at_sites)
    )


def run(name, erasure):
    return apply(configured(name, erasure.params), erasure).outcome


def stored(state_store):
    return {
        path.relative_to(state_store.folder): path.read_bytes()
        for path in state_store.folder.rglob("*")
        if path.is_file()
    }


def locked_state(model):
    return model.lock and ([one.tolist() for one in model.lock.basis + model.lock.coordinates], model.lock.pull)


def watch_reads(monkeypatch):
    """(part, the ids of its rows) for every read of a site's rows from now on, remembered or not."""
    reads, chunks, derived = [], Site.chunks, Site.derived

    def note(site, part):
        key = (site.path, site.scope, part)
        if key not in seen:
            seen.add(key)
            reads.append((part, {one for rows in chunks(site, part) for one in rows["id"].to_pylist()}))

    seen = set()
    monkeypatch.setattr(Site, "chunks", lambda site, part, *rest: note(site, part) or chunks(site, part, *rest))
    monkeypatch.setattr(Site, "derived", lambda site, part, *rest: note(site, part) or derived(site, part, *rest))
    return reads


def ids_of(setting, kind, value):
    return set(table(setting).filter(pc.field(IDENTIFYING_COLUMN[kind]) == value)["id"].to_pylist())


@pytest.mark.parametrize("name", method_types())
def test_some_setting_exercises_each_task_of_the_method(name):
    exercised = {PARAMS[setting].task for accepted, setting in ACCEPTED if accepted == name}
    assert exercised == set(method_types()[name].tasks), "Add an entry to SETTINGS that the method accepts."


@pytest.mark.parametrize("name", method_types())
def test_the_default_config_survives_params_yaml_and_an_unknown_key_is_refused(name):
    config = configured(name, params_with()).config
    assert parse(type(config), as_values(config)) == config
    with pytest.raises(Refusal, match=re.escape(f"methods.{name}.unheard_of")):
        configured(name, params_with({f"methods.{name}.unheard_of": 1}))


@pytest.mark.parametrize("name", method_types())
def test_the_method_gives_its_declared_guarantee_in_some_setting(trained, name):
    settings = [setting for accepted, setting in reversed(ACCEPTED) if accepted == name]
    kinds = (run(name, trained(setting).erasure(LEAVER)).guarantee.kind for setting in settings)
    assert method_types()[name].guarantee in kinds


@cases([case for case in CASES if case not in ACCEPTED])
def test_a_model_that_it_cannot_serve_is_refused_before_any_work(trained, monkeypatch, name, setting):
    erasure = trained(setting).erasure(LEAVER)
    before, reads = stored(erasure.state_store), watch_reads(monkeypatch)
    with pytest.raises(Refusal, match=re.escape(name)) as refusal:
        run(name, erasure)
    assert refusal.value.errors
    assert (stored(erasure.state_store), reads) == (before, [])


@cases([case for case in ACCEPTED if configured(case[0], PARAMS[case[1]]).hooks(PARAMS[case[1]])])
def test_it_is_refused_when_training_did_not_store_what_it_needs(trained, name, setting):
    erasure = trained(setting).erasure(LEAVER)
    shutil.rmtree(erasure.state_store.folder)
    with pytest.raises(Refusal, match="did not store"):
        run(name, erasure)


@pytest.mark.parametrize(
    ("name", "setting", "kind"),
    [(*case, kind) for case in ACCEPTED for kind in RequestKind if case[1] in MAIN or kind in ("client", "record")],
)
def test_one_erasure(trained, monkeypatch, name, setting, kind):
    original, value = trained(setting), value_to_forget(setting, kind)
    method, erasure = configured(name, original.params), original.erasure(selector(kind, value))
    before = original.model.digest, stored(original.state_store)
    if kind not in method.kinds or method.request_errors(erasure):
        with pytest.raises(Refusal):
            apply(method, erasure)
        return
    reads = watch_reads(monkeypatch)
    try:
        applied = apply(method, erasure)
    except RetrainNeeded:
        assert method.guarantee is GuaranteeKind.CERTIFIED
        assert erasure.federation.server.count(Part.FORGET_PUBLIC), "Only a change of the public split excuses this."
        assert stored(erasure.state_store) == before[1]
        return
    monkeypatch.undo()
    outcome, forgotten = applied.outcome, ids_of(setting, kind, value)

    # The inputs are unchanged.
    assert (original.model.digest, stored(original.state_store)) == before
    assert erasure.model.digest == before[0]

    # The model has changed, unless the method says that the old one met its target already.
    if outcome.model.digest == before[0]:
        assert outcome.details["steps"] == 0

    # The forgotten records are read only as such, and by a method that rebuilds or proves only to subtract them.
    parts_read = {part for part, ids in reads if ids & forgotten}
    # A site that leaves has only its own test images to rank against.
    gallery = {Part.FORGET_UNSEEN} if (setting, kind) == ("sites, retrieve", "client") else set()
    assert parts_read <= {Part.FORGET, Part.FORGET_PUBLIC, Part.NON_MEMBERS} | gallery
    if outcome.from_scratch or outcome.guarantee.kind is not GuaranteeKind.EMPIRICAL:
        assert parts_read <= ({Part.FORGET} if name == "exact" and setting != "closed-form" else set())
    assert outcome.calibrated or Part.NON_MEMBERS not in {part for part, _ in reads}

    # Nothing that was stored about a forget client is left as it was, and nothing at all about one that left.
    for client in erasure.federation.forget_clients():
        left = {path: data for path, data in stored(erasure.state_store).items() if client_key(client) in str(path)}
        assert not set(left.items()) & set(before[1].items())
        assert not left or client in erasure.federation.clients()

    # What is written down is JSON, and names no one.
    written = json.dumps([outcome.guarantee.to_json(), outcome.details, outcome.warnings], allow_nan=False)
    assert selector(kind, value).key not in written
    assert not any(f'"{record}"' in written or f"'{record}'" in written for record in forgotten)

    assert outcome.guarantee.kind.strength <= method.guarantee.strength
    assert applied.contacted <= set(erasure.federation.counts)
    if outcome.guarantee.kind is GuaranteeKind.EXACT:
        assert_fresh(outcome.model, erasure.state_store, trained(setting, without=kind))


def assert_fresh(model, state_store, fresh):
    assert (model.rounds, model.lock, state_store.names("")) == (fresh.model.rounds, None, fresh.state_store.names(""))
    assert model.task.digest == fresh.model.task.digest or model.task.preprocessor.close_to(
        fresh.model.task.preprocessor
    )
    if fresh.params.certification.enabled:
        # Each run has secret noise of its own.
        assert_close(
            PrivacyAccountant.load(state_store).unnoised, PrivacyAccountant.load(fresh.state_store).unnoised, **ROUNDING
        )
    else:
        assert_close(model.weights, fresh.model.weights, **ROUNDING)


@cases(ACCEPTED)
def test_the_same_seed_gives_the_same_model_unless_noise_is_secret_and_it_survives_saving(
    trained, tmp_path, name, setting
):
    torch.manual_seed(1)
    first = run(name, trained(setting).erasure(LEAVER))
    torch.manual_seed(2)
    second = run(name, trained(setting).erasure(LEAVER))
    is_noised = PARAMS[setting].certification.enabled and first.guarantee.kind is not GuaranteeKind.EMPIRICAL
    assert (first.model.digest != second.model.digest) == is_noised

    first.model.save(tmp_path)
    loaded = Model.load(tmp_path)
    assert (loaded.digest, loaded.rounds) == (first.model.digest, first.model.rounds)
    assert locked_state(loaded) == locked_state(first.model)


@cases([case for case in ACCEPTED if not (case[1].startswith("sites") or PARAMS[case[1]].certification.enabled)])
def test_sites_give_the_weights_that_one_workspace_gives(trained, trained_at_sites, name, setting):
    here, there = trained(setting), trained_at_sites(setting)
    assert here.model.digest == there.model.digest
    assert run(name, here.erasure(LEAVER)).model.digest == run(name, there.erasure(LEAVER)).model.digest


# A lock is made from stored updates, which closed-form and certified training do not keep.
@cases([case for case in ACCEPTED if not case[1].endswith(("closed-form", "descent", "residual"))])
def test_an_earlier_lock_holds_until_the_model_is_rebuilt(trained, name, setting):
    erasure = with_lock(trained(setting).erasure(LEAVER))
    lock, before = erasure.model.lock, locked_state(erasure.model)
    outcome = run(name, erasure)
    assert locked_state(erasure.model) == before
    if outcome.from_scratch:
        assert outcome.model.lock is None
        return
    assert_close(outcome.model.weights @ torch.block_diag(*lock.basis), torch.cat(lock.coordinates), rtol=0, atol=1e-4)
    # The lock that later training gets must still hold those directions, whatever has been added to it.
    pushed = outcome.model.lock.project(outcome.model.weights + torch.block_diag(*lock.basis).sum(dim=1))
    assert_close(pushed, outcome.model.weights, rtol=0, atol=1e-4)


@cases(ACCEPTED)
def test_a_second_erasure_follows_the_first_and_reads_nothing_of_it(trained, monkeypatch, name, setting):
    subject = value_to_forget(setting, RequestKind.SUBJECT)
    method = configured(name, PARAMS[setting])
    for kind, value, then in (("client", "c0", "c1"), ("subject", subject, "c0")):
        first = trained(setting).erasure(selector(kind, value))
        # Only a kind of request that the method does not declare excuses it, and each serves one of these two.
        assert bool(erasure_errors(method, first)) == (kind not in method.kinds)
        assert {"client", "subject"} & set(method.kinds)
        if kind not in method.kinds:
            continue
        before = run(name, first)
        second = next_erasure(first, before, selector("client", then))
        with monkeypatch.context() as patch:
            reads = watch_reads(patch)
            outcome = run(name, second)
        assert not any(ids & ids_of(setting, RequestKind(kind), value) for _, ids in reads)
        assert not any(client_key(client) in entry for entry in second.state_store.names("") for client in ("c0", then))
        assert outcome.from_scratch or outcome.guarantee.kind.strength <= before.guarantee.kind.strength


@cases(ACCEPTED)
def test_after_an_empirical_erasure_only_a_rebuild_claims_more(trained, name, setting):
    first = trained(setting).erasure(selector("client", "c1"))
    erasure = next_erasure(first, run("gradascent", first), LEAVER)
    try:
        outcome = run(name, erasure)
    except RetrainNeeded:
        assert method_types()[name].guarantee is GuaranteeKind.CERTIFIED
        return
    assert outcome.from_scratch or outcome.guarantee.kind is GuaranteeKind.EMPIRICAL
    if outcome.from_scratch and not erasure.params.certification.enabled:
        # Nothing of the old model went in, so it makes no difference what that model was.
        both = run(name, trained(setting).erasure(selector("client", "c1"), LEAVER))
        assert_close(outcome.model.weights, both.model.weights, **ROUNDING)
