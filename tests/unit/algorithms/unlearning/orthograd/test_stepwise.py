"""What the methods share: the retained set, the stopping rules and the forget clients' turns."""

import pickle
from dataclasses import replace

import pyarrow as pa
import pytest
import torch

from rescind.algorithms.core.feature_cache import FeatureCache
from rescind.algorithms.core.streams import first_drawn
from rescind.algorithms.evaluation.metrics import calibration_half, measure_utility
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.federation.shards import with_keys
from rescind.algorithms.models.classify.task import Classify
from rescind.algorithms.unlearning.apply import apply
from rescind.algorithms.unlearning.registry import configured
from rescind.algorithms.unlearning.stepwise.retained_set import RetainedSet
from rescind.algorithms.unlearning.stepwise.steps import Batching
from rescind.domain.errors import InputError, Refusal
from rescind.domain.goals import Goal
from support import classifiers
from support.erasures import RETRIEVE, captioned, outcome_of, record_selectors, records_at, site_of
from support.federations import PSEUDONYM, Trained, params_with, selector, visits
from support.speech import TRANSCRIBE, spoken

STEPWISE = ["orthograd", "neggrad", "neggrad+", "scrub", "gdr-gma", "duck", "scar"]


def retaining(erasure, proxy=None, **retain):
    params = replace(erasure.params, retain=replace(erasure.params.retain, **retain))
    return replace(erasure, params=params, proxy=None if proxy is None else with_keys(proxy, PSEUDONYM))


@pytest.fixture(scope="module")
def memorised(tmp_path_factory):
    """Labels that the features do not explain, learnt by heart."""
    rows = visits(240)
    noise = torch.randn(30, 240, generator=torch.Generator().manual_seed(0)).tolist()
    columns = {name: rows[name] for name in ("id", "subject", "client", "label")}
    rows = pa.table(columns | {f"feature:{place}": values for place, values in enumerate(noise)})
    training = {"model.head": "mlp", "federation.rounds": 30, "federation.learning_rate": 1.0, "erase.methods": []}
    return Trained(rows, params_with(training | {"data.splits.holdout": 0.25}), tmp_path_factory.mktemp("memorised"))


@pytest.mark.parametrize("name", STEPWISE)
def test_a_class_on_four_clients_is_suppressed_with_ten_retained_records_each(suppressing, name):
    rate = {} if name.startswith(("ortho", "neg")) else {"learning_rate": 0.02}
    outcome = outcome_of(name, retaining(suppressing, max_records=10), target=0.05, **rate)
    before, after = (measure_utility(suppressing.federation, model) for model in (suppressing.model, outcome.model))
    assert after.forget <= 0.05 < 0.5 < before.forget
    assert after.test > before.test - 0.1
    assert outcome.details["measured"] == pytest.approx(after.forget)
    assert (outcome.details["target_met"], outcome.warnings, outcome.calibrated) == (True, (), False)
    assert outcome.details.get("retained_records") == (None if name == "neggrad" else 40)


def test_it_stops_at_the_first_check_that_meets_the_target_and_reports_a_miss(suppressing):
    met = outcome_of("orthograd", suppressing)
    missed = outcome_of("orthograd", suppressing, max_steps=met.details["steps"] - 4)
    assert (missed.details["steps"], missed.details["target_met"]) == (met.details["steps"] - 4, False)
    assert missed.details["measured"] > missed.details["target"] == 0.01
    assert "target was missed" in missed.warnings[0]


def test_ssd_reports_a_miss_too(suppressing):
    outcome = outcome_of("ssd", suppressing, selection=1e9)
    assert outcome.details["target_met"] is False
    assert "target was missed" in outcome.warnings[0]


def test_a_target_that_is_met_already_changes_nothing_and_says_so(suppressing):
    outcome = outcome_of("orthograd", suppressing, target=1)
    assert (outcome.model.digest, outcome.details["steps"]) == (suppressing.model.digest, 0)
    assert outcome.warnings
    assert "not changed" in outcome.guarantee.statement


def test_a_cap_that_leaves_forget_clients_out_is_reported(suppressing):
    outcome = outcome_of("neggrad", suppressing, max_steps=3, early_stop=False)
    assert outcome.warnings == ("1 of the forget clients took no step. Raise max_steps.",)


def test_checks_come_at_the_interval_and_on_a_bounded_sample(suppressing, monkeypatch):
    sizes, assess = [], Classify.assess
    monkeypatch.setattr(Classify, "assess", lambda *given: sizes.append(len(given[2])) or assess(*given))
    outcome_of("neggrad", suppressing, learning_rate=1e-9, max_steps=40, check_every=20, check_records=8)
    assert len(sizes) == 3 * 4
    assert sum(sizes) <= 3 * (8 + 4)


@pytest.mark.parametrize("match", ["held-out", "test"])
def test_to_match_retraining_it_stops_at_the_level_of_unseen_records_and_looks_at_half(memorised, monkeypatch, match):
    erasure, looked_at, assess = memorised.erasure(selector("client", "c0")), [], Classify.assess
    with monkeypatch.context() as patch:
        patch.setattr(Classify, "assess", lambda *given: looked_at.append(given[2].subjects) or assess(*given))
        outcome = outcome_of("neggrad", erasure, match=match)
    members, others = (records_at(erasure, "c0", part) for part in (Part.FORGET, Part.NON_MEMBERS))
    own = torch.cat([members.subjects, others.subjects])
    assert not torch.isin(own[~calibration_half(own, 0)], torch.cat(looked_at)).any()
    assert (outcome.calibrated, outcome.details["stop"], outcome.details["target_met"]) == (True, match, True)
    assert outcome.details["steps"] > 0

    model, half = erasure.model, others.take(calibration_half(others.subjects, 0))
    held_out = model.task.assess(model.weights, half).losses.mean().item()
    level = held_out if match == "held-out" else measure_utility(erasure.federation, model).test
    assert outcome.details["target"] == pytest.approx(level)


def test_to_match_retraining_without_a_class_its_accuracy_must_go(suppressing):
    outcome = outcome_of("neggrad", replace(suppressing, goal=Goal.MATCH_RETRAIN))
    assert (outcome.details["stop"], outcome.details["target"], outcome.calibrated) == ("utility", 0.01, True)


def test_with_only_the_audits_records_to_go_by_it_makes_one_pass(network):
    audited = ~calibration_half(site_of(network.federation, "c0").records(network.model.task).subjects, 0)
    request = record_selectors(network.federation, "c0", 99)[int(audited.nonzero()[0])]
    outcome = outcome_of("orthograd", network.erasure(request))
    assert (outcome.details["steps"], outcome.details["target_met"]) == (1, None)
    assert "one pass" in outcome.warnings[0]


def test_a_class_with_other_records_has_no_one_rule_to_match_retraining(network):
    erasure = network.erasure(selector("class", "high"), selector("client", "c0"))
    with pytest.raises(Refusal, match="different stopping rules"):
        outcome_of("orthograd", erasure)
    assert outcome_of("orthograd", replace(erasure, goal=Goal.SUPPRESS), max_steps=4).details["steps"] == 4


def test_a_goal_that_a_method_lacks_is_refused(suppressing):
    with pytest.raises(Refusal, match="serves the goal match-retrain, and the batch's is suppress"):
        outcome_of("ferrari", suppressing)


def test_to_suppress_gradascent_goes_past_the_held_out_records(suppressing):
    outcome = outcome_of("gradascent", suppressing, epochs=3)
    assert (outcome.details["steps"], outcome.calibrated) == (3 * 4, False)


def test_a_forget_client_uses_its_own_records_and_a_departing_client_the_public_ones(network):
    erasure = network.erasure(selector("client", "c0"), *record_selectors(network.federation, "c1", 2))
    retained, task = RetainedSet.of(retaining(erasure, max_records=5)), network.model.task
    assert retained.details == {"retained_sources": ["client", "public"], "retained_records": 10}
    for forget_client, site, part in (
        ("c0", erasure.federation.server, Part.PUBLIC),
        ("c1", site_of(erasure.federation, "c1"), Part.RETAINED),
    ):
        used = retained.for_client(forget_client).at(site_of(erasure.federation, forget_client), task)
        assert len(used.streams.unique()) == 5
        assert torch.isin(used.streams, site.records(task, part).streams).all()
    assert retained.for_client("c1").sent is None


def test_no_retained_set_is_a_reason_to_refuse_all_but_neggrad(network):
    erasure = retaining(network.erasure(selector("client", "c0")), source="client")
    for name in ("orthograd", "ssd"):
        with pytest.raises(Refusal, match=r"1 of the forget clients have no records left. Set retain\.proxy"):
            outcome_of(name, erasure)
    assert outcome_of("neggrad", erasure, max_steps=1, early_stop=False).details["steps"] == 1


@pytest.mark.parametrize("name", ["neggrad", "ssd"])
def test_requests_that_pick_no_training_record_are_refused(network, name):
    with pytest.raises(Refusal, match="pick none"):
        outcome_of(name, network.erasure(selector("subject", "nobody")))


def test_only_the_public_records_that_a_turn_draws_are_sent_and_they_are_counted(suppressing):
    def sent(source, size):
        config = {"max_steps": 1, "early_stop": False, "retain_batch_size": size}
        method = configured("neggrad+", replace(suppressing.params, methods={"neggrad+": config}))
        return apply(method, retaining(suppressing, source=source)).bytes

    one_record = suppressing.model.task.preprocessor.width * 4 + 3 * 8
    assert sent("public", 5) - sent("public", 2) == 3 * one_record
    assert sent("client", 5) == sent("client", 2)

    retained = RetainedSet.of(retaining(suppressing, source="public"))
    whole, few = retained.shared.streams, retained.for_batches("c0", 2, [1, 2]).sent.streams
    assert torch.equal(few[first_drawn(few, 2, 2)], whole[first_drawn(whole, 2, 2)])


def test_a_pass_takes_each_forgotten_record_once_across_turns(suppressing):
    records, batching = records_at(suppressing, "c0"), Batching(0, 5, 5)
    count = -(-len(records) // 5)
    batches = [*batching.forget_batches(records, 0, 2), *batching.forget_batches(records, 2, count - 2)]
    assert sorted(torch.cat([batch.streams for batch in batches]).tolist()) == sorted(records.streams.tolist())


@pytest.mark.parametrize("name", [*STEPWISE, "ssd"])
def test_a_turn_can_be_sent_to_another_process_and_run_twice(suppressing, monkeypatch, name):
    config = {} if name == "ssd" else {"max_steps": 6, "optimiser": "adam"}
    expected, pool = outcome_of(name, suppressing, **config), suppressing.federation.pool
    attempt = pool.attempt

    def twice(job, assignments):
        sent = pickle.loads(pickle.dumps((job, assignments)))
        attempt(*sent)
        return attempt(*sent)

    monkeypatch.setattr(pool, "attempt", twice)
    assert outcome_of(name, suppressing, **config).model.digest == expected.model.digest


def test_an_unlabelled_proxy_is_labelled_by_the_model_and_filled_up_without_the_removed_class(suppressing):
    model, proxy = suppressing.model, visits(90, seed=1).drop_columns("label")
    predicted = model.task.predict(model.weights, proxy)["prediction"]
    everything = RetainedSet.of(retaining(suppressing, proxy)).shared
    labels = sorted(model.task.classes[place] for place in everything["label"])
    assert labels == sorted(label for label in predicted if label != "high") != sorted(predicted)
    few = RetainedSet.of(retaining(suppressing, proxy, max_records=20))
    assert torch.equal(few.shared.streams, everything.streams[:20])
    assert few.details == {"retained_sources": ["proxy"], "retained_records": 20}


def test_a_proxys_own_labels_stand_where_the_model_knows_them(network):
    erasure, rows = network.erasure(selector("client", "c0")), visits(30, seed=1).drop_columns("label")
    unlabelled, mid, unknown = (
        RetainedSet.of(retaining(erasure, proxy)).shared["label"]
        for proxy in (rows, *(rows.append_column("label", [[label] * 30]) for label in ("mid", "zebra")))
    )
    assert set(mid.tolist()) == {network.model.task.classes.index("mid")}
    assert torch.equal(unknown, unlabelled)


def test_a_proxy_of_nothing_but_the_removed_class_is_an_error(suppressing):
    rows = visits(30).drop_columns("label").append_column("label", [["high"] * 30])
    with pytest.raises(InputError, match=r"retain\.proxy"):
        outcome_of("orthograd", retaining(suppressing, rows))


def test_too_few_classes_in_the_retained_set_are_an_error_for_duck(network):
    with pytest.raises(InputError, match=r"retain\.max_records"):
        outcome_of("duck", retaining(network.erasure(selector("client", "c0")), max_records=1))


def test_speech_without_transcripts_gets_the_models_and_is_not_cached(tmp_path, monkeypatch):
    params = params_with({**TRANSCRIBE, "federation.rounds": 0, "erase.methods": []})
    trained = Trained(spoken(24), params, tmp_path)
    model, rows = trained.model, spoken(3).drop_columns("text")
    erasure = retaining(trained.erasure(selector("client", "c0")), rows.append_column("text", [["fed", None, None]]))
    # The last is longer than the model can be trained on.
    said = {"r1": "cab", "r2": "be " * 30}
    monkeypatch.setattr(
        model.task, "predict", lambda _, given: {"prediction": [said[row] for row in given["id"].to_pylist()]}
    )
    expected = model.task.encode(rows.slice(0, 2).append_column("text", [["fed", "cab"]]), FeatureCache())["tokens"]
    server = replace(erasure.federation.server, cache=FeatureCache(tmp_path / "cache"))
    found = RetainedSet.of(replace(erasure, federation=replace(erasure.federation, server=server))).shared["tokens"]
    assert sorted(found.tolist()) == sorted(expected.tolist())
    assert not (tmp_path / "cache").exists()
    for name in ("ssd", "shortretrain", "federaser"):
        assert configured(name, params).errors(params)


def test_a_lone_pair_is_forgotten_against_retained_ones(tmp_path):
    trained = Trained(captioned(120), params_with({**RETRIEVE, "federation.rounds": 1, "erase.methods": []}), tmp_path)
    erasure = replace(trained.erasure(*record_selectors(trained.federation, "c0", 1)), goal=Goal.SUPPRESS)
    task, pair, gallery = trained.model.task, records_at(erasure, "c0"), records_at(erasure, "c0", Part.RETAINED)
    for name in ("neggrad", "orthograd"):
        after = outcome_of(name, erasure, early_stop=False, max_steps=3, **({"alpha": 0} if name != "neggrad" else {}))
        before, after = (task.assess(model.weights, pair, gallery).losses for model in (trained.model, after.model))
        assert after > before


def test_scar_refuses_a_signed_embedding_that_duck_serves(tmp_path, tmp_path_factory):
    overrides = classifiers.fine_tuned(classifiers.vit, tmp_path_factory, "last_block")
    trained = Trained(classifiers.swatches(30), params_with({**overrides, "erase.methods": []}), tmp_path)
    erasure = trained.erasure(selector("class", "red"))
    with pytest.raises(Refusal, match="can be negative"):
        outcome_of("scar", erasure)
    assert outcome_of("duck", erasure, max_steps=2, early_stop=False).model.digest != trained.model.digest


@pytest.mark.parametrize("name", ["orthograd", "neggrad"])
def test_to_match_retraining_it_stops_at_the_target_and_not_a_long_step_past_it(memorised, name):
    details = outcome_of(name, memorised.erasure(selector("client", "c0")), check_every=4, learning_rate=0.3).details
    assert (details["stop"], details["target"] <= details["measured"] < 1.3 * details["target"]) == ("held-out", True)


@pytest.mark.parametrize(("check_every", "early_stop"), [(1, True), (8, True), (1, False)])
def test_the_expected_cost_is_near_the_traffic_of_half_the_steps(tmp_path, check_every, early_stop):
    trained = Trained(captioned(400), params_with({**RETRIEVE, "federation.rounds": 6, "erase.methods": []}), tmp_path)
    chosen = [one for client in ("c0", "c1") for one in record_selectors(trained.federation, client, 30)]
    erasure = replace(trained.erasure(*chosen), goal=Goal.SUPPRESS)
    settings = {"early_stop": early_stop, "check_every": check_every, "learning_rate": 1e-9, "target": 0}

    def method(steps):
        return configured("orthograd", replace(erasure.params, methods={"orthograd": settings | {"max_steps": steps}}))

    sent = apply(method(48), erasure).bytes / apply(configured("retrain", erasure.params), erasure).bytes
    assert method(96).expected_cost(erasure) == pytest.approx(sent, rel=0.3)
