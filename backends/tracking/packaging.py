"""Make an MLflow model that loads from its own requirements, where Rescind is not installed."""

import io
import json
import shutil
import warnings
import wave
from base64 import b64encode
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import mlflow.pyfunc
from mlflow.models import Model as MlflowModel
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType
from PIL import Image
from ruamel.yaml import YAML

from ...algorithms.models.classify.inputs import MISSING_WORDS, NUMBER
from ...algorithms.models.classify.supervised import CLIP_MARGIN, Supervised
from ...domain import schema
from ...domain.task_kinds import Trait
from ...domain.versions import Status, Version
from ..environment import environment
from ..predictor import Predictor
from ..sources.decimals import AMOUNT

PACKAGED = "packaged"
_ROOT = Path(__file__).parents[2]
_SERVING = Path(__file__).parents[1] / "serving"
_LIGHT = ("mlflow", "numpy", "pandas", "safetensors")
_OF_RESCIND = ("torch", "pillow", "pyarrow", "pydantic", "scipy", "soundfile")
_OF_BACKBONES = ("open-clip-torch", "peft", "sentencepiece", "timm", "transformers")


def save_servable(version: Version, model_folder: Path, scratch: Path) -> None:
    """Writes the folder PACKAGED inside `scratch`."""
    predictor, data = Predictor.load(model_folder), Path(shutil.copytree(model_folder, scratch / "model"))
    task = predictor.model.task
    task.export_for_serving(predictor.model.weights, data)
    about = {"name": version.trained_with.registry.name, "version": version.number, "digest": version.model_digest}
    description: dict[str, Any] = {"format": 1, "about": about, "columns": predictor.source_names}
    if isinstance(task, Supervised) and _is_plain(task):
        description["table"] = table_description(predictor)
        needed = [*_LIGHT, *["torch"] * bool(task.blueprint)]
    else:
        _pack_rescind(data / "rescind.zip")
        params = version.trained_with
        needed = [*_LIGHT, *_OF_RESCIND, *(_OF_BACKBONES if params.model.backbone or params.has(Trait.PAIRS) else ())]
        needed += ["transformers"] * bool(params.data.text) + ["jiwer"] * params.has(Trait.SPEECH)
        needed += params.kind.requirements
    (data / "serving.json").write_text(json.dumps(description), "utf-8")

    # Rescind reads a number from text and a code from a number, so no column has one type.
    inputs = Schema(
        [ColSpec(AnyType(), name, required=False) for name in dict.fromkeys(predictor.source_names.values())]
    )
    signature = ModelSignature(inputs, _outputs(task), ParamSchema([ParamSpec("about", "boolean", False)]))
    scorers = ["rescind_served", *["rescind_table"] * ("table" in description)]
    _save(
        scratch / PACKAGED,
        scorers,
        needed,
        data_path=str(data),
        signature=signature,
        metadata={"rescind": version.code_version, **about},
    )
    _add_example(scratch / PACKAGED, _invented_record(predictor))


def table_description(predictor: Predictor) -> dict[str, Any]:
    """The rules of reading that the light scorer shares with Rescind."""
    rules = {"number": NUMBER, "gaps": MISSING_WORDS, "amount": AMOUNT, "clip_margin": CLIP_MARGIN}
    return {"reading": predictor.reading, **rules}


def save_notice(version: Version, scratch: Path) -> None:
    """Writes what takes the place of a deleted model, in the same way."""
    why = (
        "a reviewer rejected it"
        if version.status is Status.REJECTED
        else "it had seen data that was erased, or may have held traces of some"
    )
    _save(scratch / PACKAGED, ["rescind_notice"], ["mlflow"])
    (scratch / PACKAGED / "notice.txt").write_text(
        f"Version {version.number} is {version.status}. Rescind deleted its weights, because {why}. "
        f"Load models:/{version.trained_with.registry.name}@champion.",
        "utf-8",
    )


def _save(folder: Path, modules: list[str], needed: list[str], **options: Any) -> None:
    # MLflow warns of the missing input example, which is added afterwards.
    with environment(MLFLOW_UV_AUTO_DETECT="false"), warnings.catch_warnings(action="ignore", category=UserWarning):
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module=modules[0],
            code_paths=[str(_SERVING / f"{module}.py") for module in modules],
            pip_requirements=[f"{name}=={installed_version(name).split('+')[0]}" for name in dict.fromkeys(needed)],
            **options,
        )


def _is_plain(task: Supervised) -> bool:
    spec = task.preprocessor.spec
    return spec.vector != schema.IMAGE and not (spec.texts or task.pretrained)


def _pack_rescind(path: Path) -> None:
    with ZipFile(path, "w", ZIP_DEFLATED) as packed:
        packed.writestr("rescind/__init__.py", "")
        for file in sorted(
            file for folder in ("domain", "algorithms", "backends") for file in (_ROOT / folder).rglob("*.py")
        ):
            packed.write(file, f"rescind/{file.relative_to(_ROOT).as_posix()}")


def _outputs(task: Any) -> Schema | None:
    if not isinstance(task, Supervised):
        return None
    scores = [ColSpec("double", f"score_{name}") for name in task.classes if name is not None]
    return Schema([ColSpec("string" if scores else "double", "prediction"), *scores])


def _invented_record(predictor: Predictor) -> dict[str, Any]:
    """No value comes from the data, not even a category's name."""
    task: Any = predictor.model.task
    is_supervised = isinstance(task, Supervised)
    vector = [1.0] * (len(task.preprocessor.means) if is_supervised else getattr(task, "width", 1))
    numeric = task.preprocessor.spec.numeric if is_supervised else task.input_columns
    invented: dict[str, Any] = {name: 1.0 for name in numeric if name.startswith(schema.FEATURE_PREFIX)}
    invented |= {
        schema.IMAGE: _grey_image(),
        schema.AUDIO: _silence(),
        schema.IMAGE_EMBEDDING: vector,
        schema.TEXT_EMBEDDING: vector,
    }
    return {theirs: invented.get(name, "an example") for name, theirs in predictor.source_names.items()}


def _add_example(folder: Path, record: dict[str, Any]) -> None:
    """Given to MLflow directly, the example would make it load the model, backbone and all."""
    table = {"columns": list(record), "data": [list(record.values())]}
    (folder / "input_example.json").write_text(json.dumps(table))
    (folder / "serving_input_example.json").write_text(json.dumps({"dataframe_split": table}))
    model = MlflowModel.from_dict(YAML(typ="safe").load(folder / "MLmodel"))  # `load` would read the path as a URL
    model.saved_input_example_info = {
        "artifact_path": "input_example.json",
        "serving_input_path": "serving_input_example.json",
        "type": "dataframe",
        "pandas_orient": "split",
    }
    model.save(str(folder / "MLmodel"))


def _grey_image() -> str:
    Image.new("RGB", (32, 32), "grey").save(image := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{b64encode(image.getvalue()).decode()}"


def _silence() -> str:
    with wave.open(clip := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(bytes(3200))
    return f"data:audio/wav;base64,{b64encode(clip.getvalue()).decode()}"
