"""Label flipping: the forget clients train on the forgotten records with wrong labels, or with other images' captions.

F2L2 (arXiv 2306.02216) lists it as a baseline and gives no code, so this is the generic form.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ....domain.errors import InputError
from ....domain.goals import Goal
from ....domain.keyed import keyed_int
from ....domain.params.setting import Section, setting
from ....domain.task_kinds import Trait, tasks_with
from ...core.streams import keyed_draws
from ...core.task import LearningTask, Records
from ...federation.codec import sendable
from ...federation.fedavg import fedavg
from ...federation.scope import Part
from ...federation.site import Site
from ...models.classify.task import Classify
from ..gradient_steps import task_losses
from ..method import Erasure, Method, Outcome
from .forget_steps import Steps, scaled, unlearn_on_forget_clients


@dataclass(frozen=True)
class FlippingConfig(Section):
    epochs: int = setting(3, "Passes over the mislabelled records.", ge=1)
    step_scale: float = setting(0.5, "Step size, as a multiple of training's.", gt=0)
    rounds: int = setting(6, "FedAvg rounds on the retained records afterwards.", ge=0)


class Flipping(Method[FlippingConfig]):
    name = "flipping"
    summary = "Train on the forgotten records with wrong labels or captions, then repair."
    config_type = FlippingConfig
    tasks = tasks_with(Trait.HEAD, Trait.CLASSES) + tasks_with(Trait.PAIRS)
    contacts = "the forget clients, then the remaining clients"
    goals = tuple(Goal)

    def run(self, erasure: Erasure) -> Outcome:
        config = self.config
        steps = Steps(scaled(erasure.schedule, config.step_scale, config.epochs), task_losses, mislabelled)
        done = (
            f"The model was trained on the records with wrong answers, and {config.rounds} rounds of repair followed."
        )
        misled = unlearn_on_forget_clients(erasure, erasure.model, steps, done)
        return replace(misled, model=fedavg(erasure.federation, misled.model, erasure.schedule, config.rounds))


@sendable
def mislabelled(site: Site, task: LearningTask, seed: int) -> Records:
    records, seed = site.records(task, Part.FORGET), keyed_int(seed, "flipping")
    if isinstance(task, Classify):
        live = torch.tensor([place for place, name in enumerate(task.preprocessor.classes) if name is not None])
        return with_wrong_labels(records, live, seed)
    lone_image = len(records["image_key"].unique()) == 1
    pool = Records.joined([records, site.records(task)]) if lone_image and site.count(Part.RETAINED) else records
    return with_wrong_captions(pool, seed).take(torch.arange(len(records)))


def with_wrong_labels(records: Records, classes: Tensor, seed: int) -> Records:
    """The records, each with a label drawn uniformly from the other classes, which are given in rising order."""
    if len(classes) < 2:
        raise InputError("flipping needs a wrong label to give, and the model has one class. Use another method.")
    labels = records["label"]
    is_known = torch.isin(labels, classes)
    shift = 1 + keyed_draws(records.streams, seed) % (len(classes) - is_known.long())
    return records.replacing(label=classes[(torch.searchsorted(classes, labels) + shift) % len(classes)])


def with_wrong_captions(records: Records, seed: int) -> Records:
    """The images stand in a seeded circle, and each record takes the captions of a record of the next image."""
    draws, image_of = keyed_draws(records["image_key"], seed).unique(return_inverse=True)
    if len(draws) < 2:
        raise InputError(
            "flipping swaps captions between a client's images, and a forget client has one. Use another method."
        )
    last_record = image_of.argsort(stable=True)[image_of.bincount().cumsum(0) - 1]
    donors = last_record[(image_of + 1) % len(draws)]
    return records.replacing(text=records["text"][donors], captions=records["captions"][donors])
