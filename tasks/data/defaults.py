"""Give a new workspace a head that suits its data, and a gate that suits its label."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from ...backends.sources.columns import pc
from ...domain import schema
from ...domain.errors import InputError
from ...domain.params import Params
from ...domain.params.parser import as_values, flattened, overridden, parse
from ...domain.schema import Split
from ...domain.task_kinds import Trait

_IMBALANCED = 0.75
_OF_ANY_HEAD = (
    "max_categories",
    "min_category_records",
    "text_encoder",
    "random_features",
    "known_subjects",
    "min_category_subjects",
)


_MIN_SUBJECTS = "model.min_category_subjects"


def until_the_head_is_chosen(given: Mapping[str, Any]) -> dict[str, Any]:
    """Without what the default head refuses. `with_suitable_head` puts it back."""
    return {**given, _MIN_SUBJECTS: 1}


def with_suitable_head(
    params: Params, roles: Collection[str], given: Mapping[str, Any], min_subjects: int = 1
) -> Params:
    """A table gets the kernel head, unless a setting was given that the first release meant for its ridge head."""
    given = flattened(overridden({}, given))
    if given.get("model.head") == "kernel" and params.model.head != "kernel":
        raise InputError("model.head=kernel is solved in closed form. Leave out model.solver, clip_norm and factory.")
    is_table = params.has(Trait.HEAD) and {*roles}.isdisjoint(params.kind.inputs)
    of_a_head = {key.split(".")[1] for key in given if key.startswith("model.")}.difference(_OF_ANY_HEAD)
    if is_table and not of_a_head and not params.certification.enabled:
        params = replace(params, model=replace(params.model, head="kernel"))
    return parse(Params, overridden(as_values(params), {_MIN_SUBJECTS: given.get(_MIN_SUBJECTS, min_subjects)}))


def with_suitable_aim(params: Params, records: pa.Table, given: Collection[str]) -> Params:
    """If most test records are of people who are trained on, then that is what the model is for."""
    if params.model.head != "kernel" or "model.known_subjects" in given:
        return params
    trained, tested = (
        records[schema.SUBJECT].filter(pc.equal(records[schema.SPLIT], split.value))
        for split in (Split.TRAIN, Split.TEST)
    )
    is_known = 2 * (pc.sum(pc.is_in(tested, trained.unique())).as_py() or 0) > len(tested)
    return replace(params, model=replace(params.model, known_subjects=is_known))


def with_suitable_metric(params: Params, records: pa.Table, given: Collection[str]) -> Params:
    """Whoever sets a floor and no metric means the task's own utility, as in the first release."""
    if not {"gate", "gate.metric", "gate.max_utility_drop", "gate.min_utility"}.isdisjoint(given):
        return params
    if params.has(Trait.NUMBERS) and "r2" in params.kind.metrics:
        return replace(params, gate=replace(params.gate, metric="r2"))
    if params.has(Trait.CLASSES) and "auroc" in params.kind.metrics:
        counts = records[schema.LABEL].value_counts().field("counts").to_pylist()
        if len(counts) > 1 and max(counts) > _IMBALANCED * len(records):
            # AUROC sees only the order of the scores. Risks that all fall by half raise the calibration error so much.
            rise = float(f"{min(0.05, (1 - max(counts) / len(records)) / 2):.1g}")
            suitable = {"metric": "auroc", "max_utility_drop": 0.05, "max_calibration_rise": rise}
            chosen = {name: value for name, value in suitable.items() if f"gate.{name}" not in given}
            return replace(params, gate=replace(params.gate, **chosen))
    return params
