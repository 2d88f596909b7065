"""The server's side of the steps: rounds in which the forget clients take turns."""

from collections import Counter
from dataclasses import replace
from math import ceil, inf

from ....domain.goals import Goal
from ....domain.keyed import keyed_int
from ...federation.scope import Part
from ..method import Erasure
from .config import RetainingConfig, StepwiseConfig, TargetConfig, defaults_for
from .optimiser import Memory, Optimiser
from .retained_set import RetainedSet
from .steps import Batching, Rule, take_turn
from .target import forget_fractions

_STEP_FRACTIONS = {"sgd": 0.25, "adam": 0.01}
"""Each optimiser's default step size, as a fraction of training's learning rate."""


def batching_of(erasure: Erasure, config: TargetConfig) -> Batching:
    defaults = defaults_for(erasure.params.task)
    size = config.batch_size or defaults.batch_size or erasure.schedule.batch_size
    retain_size = config.retain_batch_size if isinstance(config, RetainingConfig) else None
    retain_size = retain_size or defaults.retain_batch_size
    return Batching(keyed_int(erasure.params.seed, "stepwise", erasure.model.rounds), size, retain_size or size)


class UnlearningLoop:
    """The weights on their way from one forget client to the next."""

    def __init__(self, erasure: Erasure, config: StepwiseConfig, retained: RetainedSet | None) -> None:
        self.erasure, self.retained, self.max_steps = erasure, retained, config.max_steps
        self.batching = batching_of(erasure, config)
        defaults = defaults_for(erasure.params.task)
        name = config.optimiser or defaults.optimiser
        learning_rate = config.learning_rate or (defaults.adam_learning_rate if name == "adam" else None)
        learning_rate = learning_rate or _STEP_FRACTIONS[name] * erasure.schedule.learning_rate
        self.optimiser = Optimiser(name, learning_rate, config.clip)
        # To match retraining, any step after the stop would overshoot it.
        self.loss_cap, self.settle_steps = inf, 0
        if erasure.goal is Goal.SUPPRESS:
            self.loss_cap = config.loss_cap or defaults.loss_cap
            settle_steps = defaults.settle_steps if config.settle_steps is None else config.settle_steps
            self.settle_steps = min(settle_steps, self.max_steps // 2)
        self.max_steps -= self.settle_steps
        self.weights = erasure.model.weights
        self.memory: Memory = {}
        self.taken: Counter[str] = Counter()
        self.warnings: list[str] = []

    @property
    def steps_left(self) -> int:
        return self.max_steps - self.taken.total()

    @property
    def steps_in_a_pass(self) -> int:
        """The number of steps in one pass over all the forgotten records."""
        counts = self.erasure.federation.counts.values()
        return sum(ceil(count[Part.FORGET] / self.batching.forget_size) for count in counts)

    def take_round(self, rule: Rule, steps: int) -> None:
        """Divide the steps among the forget clients by their records. Each takes one or more, so none is left out."""
        federation, model, batching = self.erasure.federation, self.erasure.model, self.batching
        for forget_client, fraction in forget_fractions(federation).items():
            done, count = self.taken.total(), min(max(round(steps * fraction), 1), self.steps_left)
            if not count:
                return
            seeds = batching.seeds(range(done, done + count))
            self.weights, self.memory = federation.run(
                take_turn,
                [forget_client],
                task=model.task,
                weights=self.weights,
                memory=self.memory,
                lock=model.lock,
                rule=rule,
                optimiser=self.optimiser,
                batching=batching,
                retained=self.retained and self.retained.for_batches(forget_client, batching.retain_size, seeds),
                first=self.taken[forget_client],
                seeds=seeds,
                loss_cap=self.loss_cap,
            )[forget_client]
            self.taken[forget_client] += count

    def settle(self, rule: Rule, interval: int) -> None:
        """Spend the steps that were kept back, at a size that falls to 0: the descent mends what the ascent broke."""
        optimiser, self.max_steps = self.optimiser, self.max_steps + self.settle_steps
        end = self.taken.total() + self.settle_steps
        while (left := end - self.taken.total()) > 0:
            steps = min(interval, left)
            fraction = (left - steps / 2) / self.settle_steps
            self.optimiser = replace(optimiser, learning_rate=fraction * optimiser.learning_rate)
            self.take_round(rule, steps)
        self.optimiser = optimiser
