"""Make whisper-tiny fail on one LibriSpeech speaker, with OrthoGrad and three baselines. See docs/models/speech.md.

    RESCIND_DATA=FOLDER python examples/librispeech_speaker.py

FOLDER holds librispeech.parquet, with the columns utterance_id, speaker_id, split, audio and text. Every step is the
`rescind` command. Each result is kept in --work as it comes, so the script can be stopped and started again.
"""

import argparse
import hashlib
import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd

# The design forgot 226, 2136, 2416 and 3242, on data without these: the three highest numbers among the others.
REPORTED = (1867, 1898, 1970)
PARTS = ("forget", "unseen", "test")
WORKSPACE = {
    "data.columns.id": "utterance_id",
    "data.columns.subject": "speaker_id",
    "federation.clients": 1,
    "federation.rounds": 0,
    "retain.source": "public",
    "pool.backend": "local",
    # Figures about one person are withheld by default. These recordings are public.
    "audit.min_subjects": 1,
}
Configs = dict[str, dict[str, Any]]
STEPS = {"max_steps": 60}
BASELINES: Configs = {
    "neggrad+": {**STEPS, "beta": 0.95},
    # A step of SCRUB is two updates, and its loss is about twice as steep.
    "scrub": {"max_steps": 40, "settle_steps": 10, "check_every": 5, "loss_cap": 8},
    "gdr-gma": {**STEPS, "learning_rate": 0.014, "loss_threshold": 0.05},
}
PLAIN = {"max_steps": 60, "aim": False, "loss_cap": 1e9, "settle_steps": 0}
"""OrthoGrad as published."""
CONFIGS: Configs = {"orthograd": STEPS, **BASELINES}


def rescind(*arguments: object, settings: dict[str, Any] | None = None) -> Any:
    """The command's JSON. Status 1 with JSON is a failed gate, which is a result like any other."""
    words = [*map(str, arguments), *(f"--set={key}={value}" for key, value in (settings or {}).items())]
    print("rescind", *words, flush=True)
    done = subprocess.run([Path(sys.executable).with_name("rescind"), *words, "--json"], stdout=subprocess.PIPE)
    if done.returncode > 1 or not done.stdout:
        raise SystemExit(done.returncode or 1)
    return json.loads(done.stdout)


def as_settings(configs: Configs) -> dict[str, str]:
    return {f"methods.{name}.{key}": json.dumps(config[key]) for name, config in configs.items() for key in config}


def error_rates(metrics: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
    return {
        part: {
            "wer": 1 - metrics[part]["word_accuracy"],
            "pooled_wer": metrics[part]["word_errors"] / metrics[part]["words"],
            "words_recovered": metrics[part]["words_recovered"],
        }
        for part in PARTS
    }


def link_features(source: Path, target: Path) -> None:
    """Cached features are named by content, so workspaces can share them, and each clip is encoded once."""
    for path in source.glob("*/*.safetensors"):
        if not (twin := target / path.relative_to(source)).exists():
            twin.parent.mkdir(parents=True, exist_ok=True)
            twin.hardlink_to(path)


class Speaker:
    """The runs that forget one speaker."""

    def __init__(self, number: int, clips: pd.DataFrame, work: Path) -> None:
        self.number, self.clips, self.features = number, clips, work / "features"
        self.folder = work / str(number)
        self.folder.mkdir(parents=True, exist_ok=True)

    def compared(self, configs: Configs) -> dict[str, Any]:
        """By method. The runs that are not yet kept share one `rescind compare`."""
        if missing := {name: config for name, config in configs.items() if not self._file(name, config).exists()}:
            workspace = self._workspace()
            request = ("--subject", self.number, "--goal", "suppress", "--methods", ",".join(missing), "--seeds", 1)
            rows = rescind("-C", workspace, "compare", *request, settings=as_settings(missing))
            link_features(workspace / ".rescind" / "features", self.features)
            for row in (row for row in rows if row["method"] in missing):
                if not row["metrics"]:
                    raise SystemExit(f"{row['method']} made no model: {row['note']}")
                found = {"verdict": row["verdict"], "steps": row["details"]["steps"], **error_rates(row["metrics"])}
                self._file(row["method"], missing[row["method"]]).write_text(json.dumps(found))
        return {name: json.loads(self._file(name, config).read_text()) for name, config in configs.items()}

    def erased(self, config: dict[str, Any]) -> dict[str, Any]:
        """The rows `original` and `orthograd`, from the audit of a real erasure."""
        if not (file := self._file("erase", config)).exists():
            workspace = self.folder / "erased"
            shutil.rmtree(workspace, ignore_errors=True)
            shutil.copytree(self._workspace(), workspace, symlinks=True, ignore=shutil.ignore_patterns("features"))
            link_features(self.features, workspace / ".rescind" / "features")
            rescind("-C", workspace, "train")
            rescind("-C", workspace, "request", "add", "--subject", self.number, "--goal", "suppress")
            report = rescind(
                "-C", workspace, "erase", "--method=orthograd", settings=as_settings({"orthograd": config})
            )
            link_features(workspace / ".rescind" / "features", self.features)
            theirs = {hashlib.sha256(clip).hexdigest() for clip in self.clips["audio"][self._is_theirs]}
            (self.folder / "report.json").write_text(json.dumps(report))
            before, after = (error_rates(report["audit"][when]["metrics"]) for when in ("utility_before", "utility"))
            after |= {
                "verdict": report["attempts"][-1]["verdict"],
                "request": report["requests"][0]["state"],
                "features_left": sum(path.stem in theirs for path in workspace.glob(".rescind/features/*/*")),
            }
            file.write_text(json.dumps({"original": before, "orthograd": after}))
        return json.loads(file.read_text())

    @property
    def _is_theirs(self) -> pd.Series:
        return self.clips["speaker_id"] == self.number

    def _workspace(self) -> Path:
        """The client holds the speaker's clips and one of everyone else's. Their other clips are the retained set."""
        workspace, source, clips = self.folder / "workspace", self.folder / "clips.parquet", self.clips
        if not workspace.exists():
            is_public = (clips["split"] == "train") & ~self._is_theirs & clips.duplicated(["speaker_id", "split"])
            clips.assign(split=clips["split"].mask(is_public, "public")).to_parquet(source)
            rescind("init", workspace, "--data", source, "--task", "transcribe", settings=WORKSPACE)
        link_features(self.features, workspace / ".rescind" / "features")
        return workspace

    def _file(self, name: str, config: dict[str, Any]) -> Path:
        return (
            self.folder / f"{name}-{hashlib.sha256(json.dumps(config, sort_keys=True).encode()).hexdigest()[:8]}.json"
        )


def mean_rates(runs: list[dict[str, Any]]) -> dict[str, dict[str, float]]:
    return {part: {rate: fmean(run[part][rate] for run in runs) for rate in runs[0][part]} for part in PARTS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--work", type=Path, default=Path("runs/speech"))
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results/librispeech-speaker.json"))
    options = parser.parse_args()
    if not (source := Path(os.environ.get("RESCIND_DATA", ""), "librispeech.parquet")).is_file():
        parser.error("Set RESCIND_DATA to a folder that holds librispeech.parquet.")
    clips, work = pd.read_parquet(source), options.work.resolve()

    speakers = [Speaker(number, clips, work) for number in REPORTED]
    runs = {speaker.number: speaker.erased(CONFIGS["orthograd"]) for speaker in speakers}
    for speaker in speakers:
        runs[speaker.number] |= speaker.compared(BASELINES)
        runs[speaker.number]["orthograd, plain"] = speaker.compared({"orthograd": PLAIN})["orthograd"]

    means = {name: mean_rates([rows[name] for rows in runs.values()]) for name in runs[REPORTED[0]]}
    results = {"format": 2, "means": means, "speakers": runs, "settings": CONFIGS | {"orthograd, plain": PLAIN}}
    options.out.write_text(json.dumps(results, indent=1) + "\n")
    table = pd.DataFrame({name: pd.DataFrame(rates).unstack() for name, rates in means.items()})
    print((100 * table).round(1).to_string())
    print(f"Wrote {options.out}. CPU seconds: {sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]):.0f}.")


if __name__ == "__main__":
    main()
