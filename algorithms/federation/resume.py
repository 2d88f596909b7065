"""Save each round of a training, so that a run that was stopped need not start again."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ...domain.keyed import digest_of
from ...domain.progress import progress
from ..core.model import Model
from ..core.state_store import StateStore
from .fedavg import Loop, Observer, Round
from .hooks import TrainingHook

_LAST_ROUND = "last round"


@dataclass
class Resumption:
    """Where the rounds of a training are saved. By default they are not."""

    folder: Path | None = None
    key: str = ""
    """Names the data, the records, the params and the code. What was saved under another key is deleted."""
    rounds_skipped: int = 0

    def run(
        self,
        loop: Loop,
        start: Model,
        rounds: int,
        state_store: StateStore | None = None,
        hooks: Sequence[TrainingHook] = (),
        observers: Sequence[Observer] = (),
    ) -> Model:
        """The hooks fill the state store, which must be empty. The observers miss the rounds of an earlier run."""
        if self.folder is None:
            return loop(
                start, rounds, [*(partial(hook.on_round, state_store) for hook in hooks if state_store), *observers]
            )
        kept = [[hook.name, repr(vars(hook))] for hook in hooks]
        own = self.folder / digest_of([self.key, start.digest, start.rounds, rounds, sorted(kept)])[:32]
        for other in set(self.folder.glob("*")) - {own}:
            shutil.rmtree(other)
        saved, filled, model = StateStore(own), StateStore(own / "archive"), start
        if saved.has(_LAST_ROUND):
            entry = saved.get(_LAST_ROUND)
            model = replace(start, weights=entry.tensors["weights"], rounds=entry.about["rounds"])
            self.rounds_skipped = model.rounds - start.rounds
            progress.info("Resuming after round %d", model.rounds)

        def save(finished: Round) -> None:
            saved.put(_LAST_ROUND, {"weights": finished.end}, rounds=finished.index + 1)

        watchers = [*(partial(hook.on_round, filled) for hook in hooks), *observers, save]
        model = loop(model, start.rounds + rounds - model.rounds, watchers)
        if state_store:
            filled.copy_to(state_store.folder)
        # Used once only: certified training must not release the same weights under two draws of noise.
        saved.remove(_LAST_ROUND)
        saved.remove()
        return model

    @property
    def warnings(self) -> tuple[str, ...]:
        note = f"Training resumed a run that had stopped. Its time and bytes leave out {self.rounds_skipped} rounds."
        return (note,) if self.rounds_skipped else ()
