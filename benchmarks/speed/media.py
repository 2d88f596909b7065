"""How much the peak memory grows when a source has gigabytes of images or clips, through the real flows.

python -m benchmarks.speed.media
"""

import argparse
import io
import json
import shutil
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
from PIL import Image

from benchmarks.recording import write_result
from benchmarks.speed.lifecycle import Case, Live, warm

FILES, FEW_FILES, ROWS_IN_A_GROUP = 1_500, 40, 50
_CLIENTS = {"federation.clients": 2}
_PIXELS = {**_CLIENTS, "model.backbone": None, "model.image_size": 8}


def images(scale: float) -> Iterator[bytes]:
    """Noise, which no step can compress: 1 MB each, at full scale."""
    random = np.random.default_rng(0)
    while True:
        pixels = np.frombuffer(random.bytes(int(576 * scale) * 576 * 3), np.uint8).reshape(-1, 576, 3)
        Image.fromarray(pixels).save(file := io.BytesIO(), "BMP")
        yield file.getvalue()


def class_folders(folder: Path, count: int, scale: float) -> Case:
    for number, image in enumerate(islice(images(scale), count)):
        (folder / f"class-{number % 2}").mkdir(exist_ok=True)
        (folder / f"class-{number % 2}" / f"{number}.bmp").write_bytes(image)
    return Case(folder, _PIXELS, verifies=True)


def parquet_bytes(folder: Path, count: int, scale: float) -> Case:
    schema, files = pa.schema({"id": pa.int64(), "label": pa.int64(), "image": pa.binary()}), images(scale)
    with pq.ParquetWriter(folder / "images.parquet", schema) as writer:
        for start in range(0, count, ROWS_IN_A_GROUP):
            ids = np.arange(start, min(start + ROWS_IN_A_GROUP, count))
            writer.write_table(pa.table([ids, ids % 2, list(islice(files, len(ids)))], schema=schema))
    return Case(folder / "images.parquet", _PIXELS, verifies=True)


def paths_of_clips(folder: Path, count: int, scale: float) -> Case:
    """Not trained on: Whisper's features of a clip are larger than the clip, and its client holds them in memory."""
    random = np.random.default_rng(0)
    for number in range(count):
        samples = np.frombuffer(random.bytes(2 * int(480_000 * scale)), np.int16)
        soundfile.write(folder / f"{number}.wav", samples, 16_000)
    (folder / "clips.csv").write_text("id,audio,text\n" + "".join(f"{row},{row}.wav,noise\n" for row in range(count)))
    return Case(folder / "clips.csv", _CLIENTS, "transcribe", trains=False, verifies=True)


SOURCES = {"class_folders": class_folders, "parquet_bytes": parquet_bytes, "paths_of_clips": paths_of_clips}
# Without training no actor starts, so the peak to compare with is lower.
_BASELINES = {False: paths_of_clips, True: class_folders}


def run(live: Live, folder: Path, make: Callable[[Path, int, float], Case], count: int, scale: float) -> dict[str, Any]:
    (source := folder / "source").mkdir()
    case = make(source, count, scale)
    size = sum(path.stat().st_size for path in source.rglob("*.*"))
    result = {"source_bytes": size, **live(case)}
    shutil.rmtree(source)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="Tiny sizes. Prints, and writes no file.")
    short = parser.parse_args().short
    found = {}
    with TemporaryDirectory() as name:
        (first := (folder := Path(name)) / "first").mkdir()
        with warm(folder, class_folders(first, FEW_FILES, 0.01)) as live:
            # All before the large runs, whose leavings in memory would make the growth look smaller.
            tiny = {trains: run(live, folder, make, FEW_FILES, 0.01) for trains, make in _BASELINES.items()}
            for kind, make in SOURCES.items():
                large = run(live, folder, make, FEW_FILES if short else FILES, 1)
                base = tiny["train" in large["flows"]]["peak_bytes"]
                growth = {"tiny_source_peak_bytes": base, "growth_bytes": large["peak_bytes"] - base}
                found[kind] = {**large, **growth, "growth_over_source": growth["growth_bytes"] / large["source_bytes"]}
                print(kind, json.dumps(found[kind]), flush=True)
    if not short:
        write_result("speed-media", found)


if __name__ == "__main__":
    main()
