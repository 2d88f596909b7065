"""Apply past erasures again, to whatever a restored backup or an old git revision has brought back."""

import shutil

from ...algorithms.core.state_store import StateStore
from ...backends import versioning
from ...backends.ledger.ledger import Fact
from ...domain.progress import progress
from ...domain.requests import id_ranges
from ..context import Run, step
from ..data.ingest import adopt_staged, record_data
from ..purge.purge import stage_retained
from ..purge.ray_nodes import purge_nodes
from ..purge.verify import erased_requests, stale_models, stray_features, stray_shards, with_stored_records


@step
def erase_again(run: Run) -> list[str]:
    """Returns the requests whose records were back. `settle` deletes the weights that were."""
    progress.info("Erasing what has come back")
    workspace, erased = run.workspace, erased_requests(run)
    if back := with_stored_records(run, erased):
        workspace.ledger.remember(Fact.DATA_OBJECT, versioning.object_ids(run.shards))
        stage_retained(run, {request.selector for request in back})
        adopt_staged(workspace)
        run.forget_shards()
    for path in (*stray_shards(run), *stray_features(run)):
        path.unlink()
    for folder in (*stale_models(run), workspace.staging, workspace.scratch):
        shutil.rmtree(folder, ignore_errors=True)
    for version in run.ledger.versions():
        if any(request.id not in version.excludes for request in erased):
            StateStore(workspace.state_folder(version.token)).remove()
    ids = [request.id for request in back]
    record_data(workspace, f"Erase the data of {id_ranges(ids) or 'old requests'} again")
    purge_nodes(run)
    run.ledger.change_requests(back, "erased_again", {"data_after": run.shards.digest})
    return ids
