"""Train only to measure. An experiment keeps no model, so it moves no alias and leaves nothing to purge."""

from pathlib import Path
from tempfile import TemporaryDirectory

from ...algorithms.core.state_store import StateStore
from ...algorithms.evaluation.curves import TrainingCurve
from ...algorithms.evaluation.metrics import measure_utility
from ...algorithms.federation.scope import Scope
from ...algorithms.training import train
from ...domain.audits import Utility
from ..context import Run, step


@step
def run_experiment(run: Run) -> Utility:
    federation = run.federation.within(Scope(run.ledger.snapshot().blocked))
    curve = TrainingCurve(federation, run.params)
    run.workspace.scratch.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=run.workspace.scratch) as folder:
        model = train(federation, run.params, StateStore(Path(folder, "state")), curve=curve)
    utility = measure_utility(federation, model)
    run.workspace.write_metrics("training", curve.points)
    measured = {part: utility.metrics[part] for part in ("retain", "test")}
    run.workspace.write_metrics("model", {"version": None, **measured})
    return utility
