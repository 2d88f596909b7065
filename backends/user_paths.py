"""Make the params that name a user's files mean the same from any folder."""

from dataclasses import replace
from pathlib import Path

from ..domain.params import Params


def with_absolute_paths(params: Params, base: Path) -> Params:
    model = params.model
    encoder = model.text_encoder
    return replace(
        params,
        model=replace(
            model,
            factory=code_path(model.factory, base),
            loss=code_path(model.loss, base),
            checkpoint=model.checkpoint and str(base / model.checkpoint),
            text_encoder=str(base / encoder) if (base / encoder).is_dir() else encoder,
        ),
    )


def code_path(path: str | None, base: Path) -> str | None:
    """`models:build` means the file models.py in the folder, if there is one. The clients then need not import it."""
    place, _, name = (path or "").rpartition(":")
    file = base / (place if place.endswith(".py") else f"{place}.py")
    return f"{file}:{name}" if place and (place.endswith(".py") or file.is_file()) else path
