"""One of five clients plants a backdoor in a CIFAR-10 classifier. Erase it with `exact`, and with `fedremoval`.

    python examples/cifar10_backdoor.py CIFAR10.parquet OUTPUT_FOLDER

The table has `image_id`, `split` (train or test), `image` (PNG bytes) and `label_name`.
"""

import argparse
import io
import json
import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from rescind.domain.requests import RequestKind
from rescind.flows.erase import erase
from rescind.flows.init import init
from rescind.flows.predict import predict
from rescind.flows.review import promote
from rescind.flows.services import services
from rescind.flows.train import train
from rescind.service.requests import DeletionRequest, file_requests

ATTACKER, TARGET = "client-0", "airplane"
PUBLIC_IMAGES, STAMPED_TEST_IMAGES = 1000, 500
SETTINGS = {
    "data.columns.id": "image_id",
    "data.columns.label": "label_name",
    "model.backbone": "timm/resnet18.a1_in1k",
    "model.image_size": 128,
}
# exact solves the ridge head in closed form. F2L2 trains the same head by FedAvg.
# With many local steps a round, the honest clients would wash much of the backdoor out before any erasure.
FEW_LOCAL_STEPS = {"rounds": 400, "local_epochs": 1, "batch_size": 1000, "learning_rate": 1.5}
RUNS = {"exact": {}, "fedremoval": {"model.solver": "fedavg", "federation": FEW_LOCAL_STEPS}}


def stamped(png: bytes) -> bytes:
    """With a 10 by 10 patch of coloured squares near the bottom right corner."""
    pixels = np.array(Image.open(io.BytesIO(png)).convert("RGB"))
    squares = np.random.default_rng(0).integers(2, size=(5, 5, 3)) * 255
    pixels[20:30, 20:30] = squares.repeat(2, axis=0).repeat(2, axis=1)
    Image.fromarray(pixels).save(output := io.BytesIO(), "PNG")
    return output.getvalue()


def poisoned(cifar: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The federation's data, and stamped test images of the other classes."""
    rows = cifar[["image_id", "split", "image", "label_name"]].sample(frac=1, random_state=seed, ignore_index=True)
    rows.loc[rows.index[rows.split == "train"][:PUBLIC_IMAGES], "split"] = "public"
    trains = rows.split == "train"
    rows.loc[trains, "client"] = [f"client-{number % 5}" for number in range(trains.sum())]
    attacked = rows.client == ATTACKER
    rows.loc[attacked, "image"] = rows.image[attacked].map(stamped)
    rows.loc[attacked, "label_name"] = TARGET
    probes = rows[(rows.split == "test") & (rows.label_name != TARGET)].head(STAMPED_TEST_IMAGES)
    return rows, probes.assign(image=probes.image.map(stamped))


def run(method: str, output: Path, seed: int, features: Path) -> list[dict[str, object]]:
    settings = {**SETTINGS, **RUNS[method], "seed": seed, "erase.methods": [method]}
    workspace = init(output / method, output / "poisoned.parquet", overrides=settings)

    def measured(name: str, number: int) -> dict[str, object]:
        called = predict(workspace.root, output / "stamped.parquet", number)["prediction"].to_pylist()
        accuracy = workspace.ledger.version(number).audit["utility"]["test"]
        return {"run": method, "model": name, "accuracy": accuracy, "backdoor": called.count(TARGET) / len(called)}

    # Features are cached by content, so the second run can reuse the first's.
    if features.exists():
        shutil.copytree(features, workspace.features)
    with services(workspace.root):
        rows = [measured("original", train(workspace.root).number)]
        shutil.copytree(workspace.features, features, dirs_exist_ok=True)
        file_requests(workspace, [DeletionRequest(RequestKind.CLIENT, ATTACKER, date.today())])
        erased = erase(workspace.root, method).version
        rows.append({**measured(method, erased.number), "verdict": erased.verdict, "warnings": erased.warnings})
        if erased.verdict != "fail":
            promote(workspace.root, erased.number, "The backdoor is measured below.")
        rows.append(measured("retrained", train(workspace.root).number))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--method", choices=RUNS, action="append", help="by default both")
    arguments = parser.parse_args()
    output = arguments.output
    output.mkdir(parents=True, exist_ok=True)
    for name, table in zip(
        ("poisoned", "stamped"), poisoned(pd.read_parquet(arguments.data), arguments.seed), strict=True
    ):
        table.to_parquet(output / f"{name}.parquet", index=False)
    rows = [
        row for method in arguments.method or RUNS for row in run(method, output, arguments.seed, output / "features")
    ]
    (output / "results.json").write_text(json.dumps(rows, indent=1))
    print(pd.DataFrame(rows)[["run", "model", "accuracy", "backdoor"]].to_string(index=False))


if __name__ == "__main__":
    main()
