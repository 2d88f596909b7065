"""Which library a backbone's name belongs to, and where its files are."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....domain.errors import InputError, RescindError
from ...core.trust import require_trusted

CONFIG_FILES = {"open_clip": "open_clip_config.json", "timm": "config.json", "transformers": "config.json"}
_FORMS = "a hub name (timm/resnet18.a1_in1k), an open_clip architecture and tag (ViT-B-32:openai) or a model's folder"


@dataclass(frozen=True)
class Source:
    name: str
    library: str
    location: str
    """A folder, a hub name or, with `tag`, an open_clip architecture."""
    tag: str | None = None
    revision: str | None = None
    """The commit or branch of a hub model, which follows an @ in its name."""

    @property
    def full_name(self) -> str:
        """Means the same from any working directory."""
        return ":".join(filter(None, (self.library, self.location, self.tag))) + self._at

    @property
    def uri(self) -> str:
        """The spelling that timm and open_clip share."""
        if self.tag:
            return self.location
        return f"{'local-dir' if Path(self.location).is_dir() else 'hf-hub'}:{self.location}{self._at}"

    @property
    def _at(self) -> str:
        return f"@{self.revision}" if self.revision else ""


def locate(name: str) -> Source:
    require_trusted(name)
    prefix, _, rest = name.partition(":")
    library, location = (prefix, rest) if prefix in CONFIG_FILES else (None, name)
    folder = Path(location).expanduser()
    if location and folder.is_dir():
        location = str(folder.resolve())
    elif ":" in location and library in (None, "open_clip"):
        architecture, _, tag = location.partition(":")
        if not tag:
            raise InputError(f"The backbone {name!r} has no tag after its colon. Give {_FORMS}.")
        return Source(name, "open_clip", architecture, tag)
    elif location.startswith(("/", ".", "~")) or location.count("/") != 1:
        raise InputError(f"The backbone {name!r} is neither a folder nor a hub name. Give {_FORMS}.")
    location, _, revision = (location, "", "") if Path(location).is_dir() else location.partition("@")
    source = Source(name, library or _library_of(name, location, revision or None), location, None, revision or None)
    if source.revision and source.library == "open_clip":
        raise InputError(f"open_clip cannot load {name!r} at a revision. Download it, and give its folder.")
    return source


def read_config(location: str, filename: str, revision: str | None = None) -> dict[str, Any] | None:
    """A JSON file of a folder or a hub repository, or None where it cannot be had."""
    from huggingface_hub import hf_hub_download

    try:
        path = (
            Path(location, filename)
            if Path(location).is_dir()
            else Path(hf_hub_download(location, filename, revision=revision))
        )
        return json.loads(path.read_bytes())
    except OSError:
        return None


def require_weights(name: str, digest: str, trained_on: str | None) -> None:
    if digest != trained_on:
        raise InputError(
            f"The backbone {name!r} no longer has the weights that this model was trained on. "
            "Put those back, or train again."
        )


def _library_of(name: str, location: str, revision: str | None) -> str:
    with loading(name):
        if read_config(location, CONFIG_FILES["open_clip"], revision) is not None:
            return "open_clip"
        config = read_config(location, "config.json", revision)
    if config is None:
        raise InputError(
            f"Found no config.json or open_clip_config.json for the backbone {name!r}. "
            f"Check the spelling and your access to the hub, and give {_FORMS}."
        )
    return "timm" if "architecture" in config else "transformers"


@contextmanager
def loading(name: str) -> Iterator[None]:
    """The libraries report a bad model with any type of exception."""
    try:
        yield
    except (RescindError, MemoryError):
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:300]
        raise InputError(
            f"The backbone {name!r} cannot be loaded ({type(error).__name__}: {reason}). "
            f"Give {_FORMS}, complete with its weights."
        ) from error
