"""The `ease` method: decompose, excise, repair under the lock, calibrate."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from torch import Tensor

from ....domain.params import Params
from ....domain.params.setting import Section, setting
from ....domain.progress import progress
from ....domain.task_kinds import Trait, tasks_with
from ...core.model import Model
from ...federation.fedavg import fedavg
from ...federation.hooks import TrainingHook
from ...federation.scope import Part
from ...models.closed_form import is_closed_form
from ..history import History
from ..method import Erasure, Method, Outcome, empirical
from .calibration import MAX_SCALE, Calibration, calibrate, has_enough_records
from .columns import Columns, collect_columns, single_updates
from .decomposition import decompose
from .excision import branches, cut_along
from .lock import extended, outside
from .shared_inputs import SharedInputs


@dataclass(frozen=True)
class EaseConfig(Section):
    towers: Literal["both", "image", "text"] = setting("both", "Which towers are cut: both, image or text.")
    decompose: bool = setting(True, "Spare the directions that the retained updates share.")
    lock: bool = setting(True, "Hold the cut directions still in the repair and in all later training.")
    calibrate: bool = setting(True, "Move the scale if forgotten records clearly differ from held-out ones.")
    cut: Literal["contribution", "displacement"] = setting(
        "contribution",
        "What is cut along the directions: the records' contribution, or all displacement from the start.",
    )
    scale: float | None = setting(
        None,
        "Fraction of that to cut, and where calibration starts. null: 0.65 to 1, by the inputs that are spared.",
        ge=0,
        le=MAX_SCALE,
    )
    energy: float = setting(0.95, "τ: fraction of the updates' energy that each subspace keeps.", gt=0, le=1)
    max_cosine: float = setting(0.7, "δ: a direction nearer than this to the retain subspace is spared.", ge=0, le=1)
    shared_energy: float = setting(
        0.7, "In each layer of a tower, spare the leading inputs, up to this share of the updates' energy.", ge=0, lt=1
    )
    windows: int = setting(
        3, "Stretches that training is divided into. Each gives at most one direction a tower.", ge=1
    )
    probe_rounds: int = setting(2, "Local rounds that a forget client repeats for each window, if it is probed.", ge=1)
    rounds: int = setting(3, "Repair rounds on the retained records.", ge=0)
    pull: float = setting(
        0.3, "2ηα: fraction of its drift along the lock that a client takes back each step.", ge=0, le=1
    )


class Ease(Method[EaseConfig]):
    name = "ease"
    summary = "EASE-style: cut the directions that only the removed records moved, and lock them."
    config_type = EaseConfig
    tasks = tasks_with(without=Trait.SPEECH)
    contacts = "the forget clients and the remaining clients"

    def errors(self, params: Params) -> list[str]:
        errors = []
        if is_closed_form(params):
            errors.append("it needs a model trained in rounds: set model.solver=fedavg, or use exact.")
        if not params.has(Trait.PAIRS) and self.config.towers != "both":
            errors.append(f"methods.ease.towers is {self.config.towers}, and a classifier has no towers. Use both.")
        return errors

    def request_errors(self, erasure: Erasure) -> list[str]:
        if erasure.model.rounds and erasure.params.federation.rounds:
            return []
        return ["the model was trained for no rounds, so there is nothing to cut. Use retrain."]

    def hooks(self, params: Params) -> list[TrainingHook]:
        return [History()]

    def expected_cost(self, erasure: Erasure) -> float:
        """The repair, and the probes: two gradients a step, on all the records of each forget client that stays."""
        federation, config, rounds = erasure.federation, self.config, erasure.params.federation.rounds
        staying = [federation.counts[name] for name in {*federation.forget_clients()} & {*federation.clients()}]
        probed = sum(counts[Part.RETAINED] + counts[Part.FORGET] for counts in staying) / federation.count()
        return (config.rounds + 2 * probed * min(config.windows * config.probe_rounds, rounds)) / rounds

    def calibrates(self, erasure: Erasure) -> bool:
        return self.config.calibrate and has_enough_records(erasure.federation)

    def run(self, erasure: Erasure) -> Outcome:
        config, model = self.config, erasure.model
        progress.info("Finding the directions to cut")
        columns = collect_columns(erasure, config.windows, config.probe_rounds)
        shared = self._shared_inputs(erasure, columns)
        columns = replace(columns, forget=[*map(shared.spared, columns.forget)])
        bases, found = self._directions(model, columns)
        cut = cut_along(bases, self._displacement(erasure, columns))
        scale = self._scale(shared)

        progress.info("Repairing")
        excised = self._placed(model, bases, model.weights - scale * cut)
        repaired = fedavg(erasure.federation, excised, erasure.schedule, config.rounds)

        calibration = None
        if cut.any() and self.calibrates(erasure):
            progress.info("Calibrating the cut")
            uncut = repaired.with_weights(repaired.weights + scale * cut)
            if calibration := calibrate(erasure.federation, uncut, cut, scale, erasure.params.seed):
                scale = calibration.scale
                repaired = self._placed(replace(repaired, lock=model.lock), bases, uncut.weights - scale * cut)

        directions = sum(basis.shape[1] for basis in bases)
        done = f"The weights were cut along {directions} directions, then repaired for {config.rounds} rounds."
        if repaired.lock is not model.lock:
            done += " Those directions derive from the records, and stay in the workspace as a forget lock."
        return Outcome(
            repaired,
            empirical(done),
            calibrated=calibration is not None,
            details={"scale": scale, "calibration_z": calibration and calibration.z, "branches": found},
            warnings=self._warnings(repaired, bool(scale and cut.any()), calibration),
        )

    def _shared_inputs(self, erasure: Erasure, columns: Columns) -> SharedInputs:
        """A classifier spares none, since it forgets a class along exactly those inputs."""
        config, layout = self.config, erasure.model.task.layout
        if config.decompose and config.shared_energy and erasure.params.has(Trait.PAIRS):
            return SharedInputs.of(layout, single_updates(erasure, columns), config.shared_energy)
        return SharedInputs(layout, {})

    def _scale(self, shared: SharedInputs) -> float:
        """Along the inputs that all records share, the other clients have already undone part of a contribution."""
        if self.config.scale is not None:
            return self.config.scale
        return 1.0 if self.config.cut == "displacement" else round(min(0.65 + shared.energy / 2, 1.0), 3)

    def _directions(self, model: Model, columns: Columns) -> tuple[list[Tensor], dict[str, Any]]:
        """A basis for each branch, and what to record of them."""
        config, places = self.config, branches(model.task)
        columns = columns if config.decompose else replace(columns, retain=())
        subspaces = dict(
            zip(places, decompose(columns, [*places.values()], config.energy, config.max_cosine), strict=True)
        )
        chosen = [
            subspace.basis if config.towers in ("both", name) else subspace.basis[:, :0]
            for name, subspace in subspaces.items()
        ]
        bases = outside(model.lock, chosen)
        return bases, {
            name: {"directions": basis.shape[1], "cosines": [round(value, 3) for value in subspace.cosines.tolist()]}
            for (name, subspace), basis in zip(subspaces.items(), bases, strict=True)
        }

    def _displacement(self, erasure: Erasure, columns: Columns) -> Tensor:
        """w − w_ref. From the start it includes what the retained records did along the same directions."""
        if self.config.cut == "displacement":
            return erasure.model.weights - History().initial_weights(erasure.state_store)
        return sum(columns.forget[1:], columns.forget[0])

    def _placed(self, model: Model, bases: list[Tensor], weights: Tensor) -> Model:
        """The model at these weights, with the new directions added to its lock."""
        if not self.config.lock or not any(basis.shape[1] for basis in bases):
            return model.with_weights(weights)
        return replace(model, weights=weights, lock=extended(model.lock, bases, weights, self.config.pull))

    def _warnings(self, model: Model, was_cut: bool, calibration: Calibration | None) -> tuple[str, ...]:
        warnings = []
        if not was_cut:
            warnings.append(
                "Nothing was excised: no direction belongs to the records alone, or the scale is 0. "
                "Raise methods.ease.max_cosine, or use retrain."
            )
        elif self.config.calibrate and calibration is None:
            warnings.append(
                "There are too few forgotten or held-out subjects to calibrate on, so the cut was not checked."
            )
        if calibration and calibration.leaves_a_gap:
            warnings.append(
                "Calibration found no scale at which the forgotten records look like held-out ones: "
                f"they stay {abs(calibration.z):.1f} standard errors apart."
            )
        if model.lock is not None and 2 * model.lock.directions > len(model.weights):
            warnings.append("The forget lock holds over half of the weights' directions. Retraining frees them.")
        return tuple(warnings)
