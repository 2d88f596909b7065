"""Ferrari (Gu et al. 2024): minimise the sensitivity ‖f(x) − f(x + ξ)‖/‖ξ‖, with no gradient through f(x + ξ).

It was made to remove a feature. A request names records, so every input of theirs is perturbed. The authors' noise
is sized for pixels; here σ is a multiple of the record's own root mean square entry.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ....domain.keyed import keyed_int
from ....domain.params import Params
from ....domain.params.setting import Section, setting
from ....domain.task_kinds import Trait, tasks_with
from ...core.task import LearningTask, Records
from ...federation.codec import sendable
from ...models.classify.supervised import Supervised
from ...models.retrieval.task import Retrieve
from ..method import Erasure, Method, Outcome
from .forget_steps import Steps, scaled, unlearn_on_forget_clients

SIGMAS = (0.05, 1.0)


@dataclass(frozen=True)
class FerrariConfig(Section):
    epochs: int = setting(1, "Passes over the forgotten records.", ge=1)
    step_scale: float = setting(1.0, "Step size, as a multiple of training's.", gt=0)
    samples: int = setting(20, "Draws of noise for each record in a step.", ge=1)


@sendable
@dataclass(frozen=True)
class Sensitivity:
    """The sensitivity of a classifier's outputs to its features, or of both towers' embeddings to their inputs."""

    samples: int

    def __call__(self, task: LearningTask, weights: Tensor, batch: Records, seed: int) -> Tensor:
        generator = torch.Generator().manual_seed(keyed_int(seed, "ferrari", int(batch.streams[0])))
        if isinstance(task, Supervised):
            features = batch["features"]
            if task.tuning:
                return sensitivity(
                    partial(task.outputs, weights), features, draw_noises(features, self.samples, generator)
                )
            # The last feature is the constant behind the bias.
            noises = torch.nn.functional.pad(draw_noises(features[:, :-1], self.samples, generator), (0, 1))
            return sensitivity(partial(task.outputs, weights), features, noises)
        assert isinstance(task, Retrieve)
        image, text = (
            sensitivity(partial(task.embed, weights, tower), inputs, draw_noises(inputs, self.samples, generator))
            for tower, inputs in (("image", batch["image"]), ("text", task.drawn_captions(batch, seed)))
        )
        return image + text


class Ferrari(Method[FerrariConfig]):
    name = "ferrari"
    summary = "Gu et al.: make the model insensitive to noise on the forgotten records. Meant for removing features."
    config_type = FerrariConfig
    tasks = tasks_with(Trait.HEAD) + tasks_with(Trait.PAIRS)
    contacts = "the forget clients"

    def errors(self, params: Params) -> list[str]:
        if params.has(Trait.PAIRS) and params.model.lora.depth != "output":
            return ["it adds noise to the adapters' inputs, which can hold token ids. Set model.lora.depth=output."]
        return []

    def run(self, erasure: Erasure) -> Outcome:
        schedule = scaled(erasure.schedule, self.config.step_scale, self.config.epochs)
        steps = Steps(schedule, Sensitivity(self.config.samples), needs_rivals=False)
        done = "The model was trained to be insensitive to noise on the records."
        return unlearn_on_forget_clients(erasure, erasure.model, steps, done)


def draw_noises(inputs: Tensor, samples: int, generator: torch.Generator) -> Tensor:
    """(samples, records, inputs), with one σ for each sample."""
    sigmas = torch.empty(samples, 1, 1, dtype=inputs.dtype).uniform_(*SIGMAS, generator=generator)
    unit = torch.randn((samples, *inputs.shape), generator=generator, dtype=inputs.dtype)
    return unit * (sigmas * inputs.square().mean(dim=1, keepdim=True).sqrt())


def sensitivity(function: Callable[[Tensor], Tensor], inputs: Tensor, noises: Tensor) -> Tensor:
    """Each record's mean over the noises. A noise of length 0 counts as no sensitivity."""
    with torch.no_grad():
        perturbed = torch.stack([function(inputs + noise) for noise in noises])
    lengths = noises.norm(dim=-1)
    return ((function(inputs) - perturbed).norm(dim=-1) / lengths.masked_fill(lengths == 0, torch.inf)).mean(dim=0)
