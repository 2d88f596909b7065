"""`exact` against a fresh `init` of the source without the erased rows, on tables as people really save them."""

import numpy as np
import pandas as pd
import pytest

from rescind.backends.workspace import Workspace
from rescind.domain.guarantees import NUMBERS_CAVEAT
from rescind.flows.erase import erase_flow
from rescind.flows.init import init
from rescind.flows.predict import predict
from rescind.flows.train import train_flow
from rescind.service.receipts import receipt_of
from support.releases import unpack
from support.workspaces import make_workspace, request, stored, visits_frame

pytestmark = pytest.mark.usefixtures("prefect")
ODD_CELLS = {
    "level": ["<0,5", "n. a.", "(1,5)", "−2,25"],
    "price": ["on request", "$5", "1 234,5"],
    "ward": ["1,5", "TRUE"],
}


def messy_table(random, count=240):
    """Decimal commas, units, gaps, and a few people whose cells alone would change how a column is read."""
    labels = random.integers(3, size=count)
    frame = pd.DataFrame(
        {
            "id": [f"r{row:03}" for row in range(count)],
            "subject": [f"p{row // 3}" for row in range(count)],
            "label": [f"{label}{random.choice(['', '.0'])}" for label in labels],
            "level": [f"{value:.2f}".replace(".", ",") for value in labels + random.normal(size=count) / 2],
            "price": [f"{value} €" if value % 7 else "NA" for value in random.integers(900, size=count)],
            "ward": random.choice(["a", "b", "True", "true"], count),
        }
    )
    odd = random.choice(count // 3, 4, replace=False)
    for person in odd:
        for column, cells in ODD_CELLS.items():
            if random.random() < 0.7:
                frame.loc[3 * person + random.integers(3), column] = random.choice(cells)
    return frame, [f"p{person}" for person in odd]


def trained_on(frame, folder, settings):
    frame.to_csv(source := folder.with_suffix(".csv"), sep=";", index=False)
    workspace = init(folder, source, overrides={"pool.backend": "local"} | settings)
    train_flow(str(workspace.root))
    return workspace


@pytest.mark.parametrize("seed", range(3))
def test_an_exact_erasure_gives_the_model_and_the_data_of_a_fresh_workspace(tmp_path, seed):
    random = np.random.default_rng(seed)
    frame, people = messy_table(random)
    records = [f"r{3 * person:03}" for person in random.choice(80, 6, replace=False)]
    settings = {"seed": seed, "federation.clients": 4, "federation.partition": "dirichlet"}
    settings |= {"model.head": "softmax", "federation.rounds": 3} if seed == 2 else {}
    workspace = trained_on(frame, tmp_path / "erased", settings)
    for kind, value in [*(("subject", person) for person in people), *(("record", record) for record in records)]:
        request(workspace, kind, value)
    guarantee = erase_flow(str(workspace.root), "retrain" if seed == 2 else "exact").version.guarantee
    assert guarantee.kind == "exact" and "new workspace" not in guarantee.statement

    fresh = trained_on(frame[~frame.subject.isin(people) & ~frame.id.isin(records)], tmp_path / "fresh", settings)
    ours, theirs = (
        stored(one).set_index("id").sort_index().filter(regex="^(?!.*pseudonym)") for one in (workspace, fresh)
    )
    pd.testing.assert_frame_equal(ours, theirs)
    ours, theirs = (predict(one.root, tmp_path / "fresh.csv").to_pandas() for one in (workspace, fresh))
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-9)
    assert (ours.prediction.astype(float) == frame.set_index("id").label[ours.id].astype(float).to_numpy()).mean() > 0.5


@pytest.mark.parametrize("row", [0, 400, 416], ids=["of the client that leaves", "test", "holdout"])
def test_a_cell_that_is_no_number_stops_no_erasure(tmp_path, row):
    frame = visits_frame()
    frame.loc[row, "count"] = "<5"
    workspace = make_workspace(tmp_path, frame)
    train_flow(str(workspace.root))
    request(workspace, "client", "c0")
    assert [one.state for one in erase_flow(str(workspace.root)).requests] == ["closed"]


def test_the_receipt_says_where_a_fresh_workspace_would_differ(tmp_path):
    released = Workspace.open(unpack("closed-form", tmp_path))
    erase_flow(str(released.root))
    assert NUMBERS_CAVEAT in receipt_of(released.ledger, "R5")["guarantee"]["statement"]

    frame = visits_frame().replace({"holdout": "test"})
    frame.loc[frame.subject == "s0", "split"] = "holdout"
    (tmp_path / "new").mkdir()
    train_flow(str((workspace := make_workspace(tmp_path / "new", frame)).root))
    request(workspace, "subject", "s0")
    erase_flow(str(workspace.root))
    assert "No record of the holdout split is left" in receipt_of(workspace.ledger, "R1")["guarantee"]["statement"]
