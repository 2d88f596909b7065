import hashlib

import pandas as pd
import pytest

from rescind.backends.tracking.store import tracking_uri
from rescind.domain.errors import InputError
from rescind.domain.requests import RequestState
from rescind.flows.erase import erase_flow
from rescind.flows.init import init
from rescind.flows.predict import predict
from rescind.flows.train import train_flow
from rescind.tasks.data.ingest import read_and_validate
from support.federations import params_with
from support.speech import TRANSCRIBE, clip_file, spoken, tone
from support.workspaces import request, states, stored

NAMES = {"data.columns.audio": "file", "data.columns.text": "sentence", "data.columns.subject": "speaker"}


def table_of_files(folder, rows):
    (folder / "clips").mkdir()
    for name, clip in zip(rows["id"], rows["audio"], strict=True):
        (folder / "clips" / f"{name}.wav").write_bytes(clip)
    table = rows.assign(audio="clips/" + rows["id"] + ".wav")
    table.rename(columns={"audio": "file", "text": "sentence", "subject": "speaker"}).to_csv(folder / "clips.csv")
    return folder / "clips.csv"


def cached(workspace):
    return {path.stem for path in workspace.features.glob("*/*")}


def digests(rows):
    return {hashlib.sha256(clip).hexdigest() for clip in rows["audio"]}


@pytest.mark.usefixtures("prefect")
def test_a_speaker_is_erased_and_the_champion_transcribes_raw_audio(tmp_path):
    import mlflow.pyfunc
    from mlflow import MlflowClient

    rows = spoken(24).to_pandas().assign(split=["train", "train", "train", "test"] * 6)
    settings = {**TRANSCRIBE, **NAMES, "pool.backend": "local", "federation.rounds": 2}
    shares = {"data.splits.public": 0, "data.splits.holdout": 0}
    workspace = init(tmp_path / "workspace", table_of_files(tmp_path, rows), "transcribe", settings | shares)
    train_flow(str(workspace.root))
    assert cached(workspace) == digests(rows)
    request(workspace, "subject", "s1")
    erase_flow(str(workspace.root), "retrain")

    kept = rows[rows["subject"] != "s1"]
    assert states(workspace) == [RequestState.CLOSED]
    assert cached(workspace) == digests(kept) == digests(stored(workspace)) != digests(rows)

    from_table = predict(workspace.root, tmp_path / "clips.csv")["prediction"].to_pylist()
    from_folder = predict(workspace.root, tmp_path / "clips").to_pandas().set_index("id")["prediction"]
    assert from_folder[rows["id"] + ".wav"].tolist() == from_table
    assert predict(workspace.root, tmp_path / "clips" / "r1.wav")["prediction"].to_pylist() == from_table[1:2]
    uri = tracking_uri(workspace)
    champion = mlflow.pyfunc.load_model(MlflowClient(uri, uri).get_model_version_by_alias("rescind", "champion").source)
    assert champion.predict(pd.DataFrame({"file": rows["audio"]}))["prediction"].tolist() == from_table
    assert len(set(from_table)) > 1
    assert cached(workspace) == digests(kept)


def test_every_bad_clip_and_transcript_is_named_at_ingestion(tmp_path):
    rows = spoken(6).to_pandas()
    rows.loc[1, "audio"] = rows.loc[1, "audio"][:1000]
    rows.loc[2, "audio"] = clip_file(tone(400, 31, 8_000), 8_000)
    rows.loc[3, "text"] = " "
    source = table_of_files(tmp_path, rows)
    (tmp_path / "clips" / "r4.wav").unlink()
    with pytest.raises(InputError) as refusal:
        read_and_validate(params_with({**TRANSCRIBE, **NAMES, "data.source": str(source)}), tmp_path)
    for fault in (
        "'file' is missing, damaged or no WAV, FLAC, Ogg or MP3 in line 3, line 6.",
        "'file' is longer than 30 seconds in line 4.",
        "'sentence' is blank in line 5.",
    ):
        assert fault in str(refusal.value)
    with pytest.raises(InputError, match=r"transcribe needs a column 'audio'.*data\.columns\.audio"):
        read_and_validate(params_with({**TRANSCRIBE, "data.source": str(source)}), tmp_path)
