"""Train a user's own network across five clients and centrally, and then wreck it with gradient ascent.

    python examples/readmission/run.py DIABETES130.parquet OUTPUT_FOLDER [--seed 1]

The table is UCI's "Diabetes 130-US Hospitals" (Strack et al., 2014). The label is a readmission within 30 days.
"""

import argparse
from datetime import date
from pathlib import Path

import pandas as pd
import torch
from network import build
from sklearn.compose import make_column_transformer
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from rescind.domain.requests import RequestKind
from rescind.flows.erase import erase
from rescind.flows.init import init
from rescind.flows.review import review
from rescind.flows.services import services
from rescind.flows.train import train
from rescind.tasks.requests import DeletionRequest, file_requests

CODES = ["admission_type_id", "discharge_disposition_id", "admission_source_id"]
RATE, DECAY, BATCH, ROUNDS, EPOCHS = 0.003, 0.1, 256, 3, 6
SETTINGS = {
    "data.columns.id": "encounter_id",
    "data.columns.subject": "patient_nbr",
    "data.columns.label": "readmitted",
    "data.categorical": CODES,
    "model.factory": f"{Path(__file__).with_name('network.py')}:build",
    "federation.clients": 5,
    "federation.optimizer": "adamw",
    "federation.learning_rate": RATE,
    "federation.weight_decay": DECAY,
    "federation.lr_schedule": "cosine",
    "federation.batch_size": BATCH,
    "federation.rounds": ROUNDS,
    "federation.local_epochs": 1,
    "pool.backend": "local",
}


def central_auroc(stays: pd.DataFrame, splits: pd.Series, seed: int) -> float:
    """The same network on the same rows, in plain PyTorch. It keeps its best epoch, as judged on the public split."""
    inputs = stays.drop(columns=["encounter_id", "patient_nbr", "readmitted"]).astype(dict.fromkeys(CODES, str))
    numbers = list(inputs.select_dtypes("number"))
    encoder = OneHotEncoder(max_categories=100, handle_unknown="infrequent_if_exist", sparse_output=False)
    prepare = make_column_transformer((StandardScaler(), numbers), remainder=encoder).fit(inputs[splits == "train"])
    features = torch.tensor(prepare.transform(inputs), dtype=torch.float32)
    labels = torch.tensor((stays.readmitted == "yes").to_numpy()).long()
    rows = {name: torch.tensor((splits == name).to_numpy()).nonzero()[:, 0] for name in ("train", "public", "test")}

    torch.manual_seed(seed)
    network, scores = build(features.shape[1], 2), []
    optimizer = torch.optim.AdamW(network.parameters(), RATE, weight_decay=DECAY)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        network.train()
        for batch in rows["train"][torch.randperm(len(rows["train"]))].tensor_split(len(rows["train"]) // BATCH):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(features[batch]), labels[batch]).backward()
            optimizer.step()
        schedule.step()
        risks = network.eval()(features).softmax(dim=1)[:, 1].detach()
        scores.append([roc_auc_score(labels[rows[name]], risks[rows[name]]) for name in ("public", "test")])
    return float(max(scores)[1])


def story(data: Path, output: Path, seed: int = 1) -> dict[str, object]:
    stays = pd.read_parquet(data)
    stays["readmitted"] = (stays.readmitted == "<30").map({True: "yes", False: "no"})
    output.mkdir(parents=True, exist_ok=True)
    stays.to_parquet(output / "stays.parquet", index=False)
    workspace = init(output / "workspace", output / "stays.parquet", overrides=SETTINGS | {"seed": seed})
    stored = pd.concat(pd.read_parquet(path, columns=["id", "split"]) for path in workspace.shards.glob("*.parquet"))
    splits = stays.encounter_id.astype(str).map(stored.set_index("id").split)
    with services(workspace.root):
        trained = train(workspace.root).audit["utility"]["metrics"]["test"]
        file_requests(workspace, [DeletionRequest(RequestKind.CLIENT, "3", date.today())])
        wrecked = erase(workspace.root, "gradascent", {"methods.gradascent.early_stop": False}).version
        page = review(workspace.root, wrecked.number)
    after = wrecked.audit["utility"]["metrics"]["test"]
    return {
        "central AUROC": central_auroc(stays, splits, seed),
        "federated AUROC": trained["auroc"],
        **{f"{name}, before and after": (trained[name], after[name]) for name in trained},
        "verdict": wrecked.verdict.value,
        "reasons": wrecked.reasons,
        "review": page,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    for name, value in story(**vars(parser.parse_args())).items():
        print(f"{name}: {value}")
