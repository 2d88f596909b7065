"""Train on raw Flickr8k images with LoRA in the last block of both towers, then erase one client with EASE.

    python examples/siglip_to_open_clip.py siglip
    RESCIND_DATA=FOLDER python examples/flickr8k_raw.py siglip NEW_FOLDER

FOLDER holds flickr8k.parquet, with the columns image_id, split, image and captions. Every step is the `rescind`
command. Afterwards the script checks the feature cache, loads the champion through MLflow and writes result.json.
"""

import argparse
import hashlib
import json
import os
import shlex
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

DEPARTING_CLIENT = "0"
SETTINGS = {
    "data.columns.id": "image_id",
    "data.splits.public": 0,
    "data.splits.holdout": 0.25,
    "federation.clients": 4,
    "model.lora.depth": 1,
    "model.lora.layers": "mlp_output",
    "methods.ease.scale": 0.6,
    "methods.ease.rounds": 2,
    "pool.backend": "local",
}


def rescind(*arguments: object) -> Any:
    words = [*map(str, arguments), "--json"]
    print("$ rescind", shlex.join(words), flush=True)
    done = subprocess.run([Path(sysconfig.get_path("scripts"), "rescind"), *words], stdout=subprocess.PIPE)
    if done.returncode:
        raise SystemExit(f"{done.stdout.decode()}The command ended with status {done.returncode}.")
    return json.loads(done.stdout)


def sample(source: Path, images: int) -> pd.DataFrame:
    """The first rows of each split, a sixth of them for testing, with one caption each."""
    rows = pd.read_parquet(source)
    counts = {"train": images - images // 6, "test": images // 6}
    chosen = pd.concat(rows[rows["split"] == split].head(count) for split, count in counts.items())
    return chosen.assign(captions=chosen["captions"].str[0])


def content_digests(rows: pd.DataFrame) -> set[str]:
    contents = [*rows["image"], *(caption.encode() for captions in rows["captions"] for caption in captions)]
    return {hashlib.sha256(content).hexdigest() for content in contents}


def cached_files(workspace: Path, digests: set[str]) -> int:
    return sum(path.stem in digests for path in (workspace / ".rescind" / "features").glob("*/*"))


def mlflow_predictions(workspace: Path, rows: pd.DataFrame) -> pd.DataFrame:
    """This process has loaded nothing of Rescind's so far."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    import mlflow

    mlflow.set_tracking_uri(f"sqlite:///{workspace / 'mlflow.db'}")
    return mlflow.pyfunc.load_model("models:/rescind@champion").predict(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("backbone")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=600)
    options = parser.parse_args()
    source, folder = Path(os.environ.get("RESCIND_DATA", ""), "flickr8k.parquet"), options.folder.resolve()
    if not source.is_file():
        parser.error("Set RESCIND_DATA to the folder that holds flickr8k.parquet.")
    if folder.exists():
        parser.error(f"{folder} exists. Choose a new folder.")

    folder.mkdir(parents=True)
    workspace, rows = folder / "workspace", sample(source, options.images)
    queries = rows[["image", "captions"]].tail(8)
    rows.to_parquet(folder / "photos.parquet", index=False)
    queries.to_parquet(folder / "queries.parquet", index=False)

    settings = [f"--set={key}={value}" for key, value in {"model.backbone": options.backbone, **SETTINGS}.items()]
    stored = rescind("init", workspace, "--data", folder / "photos.parquet", "--task", "retrieve", *settings)
    rescind("-C", workspace, "train")

    records = pd.concat(map(pd.read_parquet, (workspace / "data" / "shards").glob("*.parquet")))
    leaves = records["client"] == DEPARTING_CLIENT
    erased = content_digests(records[leaves])
    groups = {"erased": erased, "others": content_digests(records[~leaves]) - erased}
    before = {name: cached_files(workspace, digests) for name, digests in groups.items()}
    rescind("-C", workspace, "request", "add", "--client", DEPARTING_CLIENT)
    version = rescind("-C", workspace, "erase", "--method", "ease")["version"]
    after = {name: cached_files(workspace, digests) for name, digests in groups.items()}
    rescind("-C", workspace, "promote", version["version"], "--reason", "An example.")

    by_command = pd.DataFrame(rescind("-C", workspace, "predict", folder / "queries.parquet"))
    by_mlflow = mlflow_predictions(workspace, queries)
    gap = max(
        float(np.abs(np.vstack(by_command[name].explode()) - np.vstack(by_mlflow[name].explode())).max())
        for name in ("image_embedding", "text_embedding")
    )
    result = {
        "records": stored["records"],
        **{key: version[key] for key in ("method", "verdict", "reasons", "removed_records", "audit")},
        "request": rescind("-C", workspace, "request", "list")[0]["state"],
        "cached_files": {"before": before, "after": after},
        "mlflow_differs_by": gap,
    }
    (folder / "result.json").write_text(json.dumps(result, indent=1) + "\n")
    print(json.dumps(result, indent=1))
    if not before["erased"] or after["erased"] or after["others"] < before["others"]:
        raise SystemExit("The cache should have lost the erased records' features, and no others.")
    if not gap < 1e-5:
        raise SystemExit("MLflow's champion does not give the command's embeddings.")


if __name__ == "__main__":
    main()
