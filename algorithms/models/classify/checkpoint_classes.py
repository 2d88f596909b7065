"""The classes of a checkpoint's own classifier, and which of them a label means."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Any

from ....domain.errors import InputError, Refusal

_IMAGENET_TAG = re.compile(r"in(1|12|21|22)k")
_ERRORS_SHOWN = 10


@dataclass(frozen=True)
class CheckpointClasses:
    names: Sequence[str]
    """All different, in the order of the logits."""
    codes: Sequence[str] = ()
    """A second name for each, such as its WordNet id."""

    @classmethod
    def of(cls, backbone: str, model: Any, count: int) -> "CheckpointClasses":
        names, codes = _timm_names(model) if hasattr(model, "pretrained_cfg") else (model.config.id2label, ())
        if isinstance(names, Mapping):
            by_index = {str(index): name for index, name in names.items()}
            names = [by_index.get(str(index), index) for index in range(count)]
        names = [str(name) for name in names or range(count)]
        if len(names) != count:
            raise InputError(
                f"The backbone {backbone!r} has {count} outputs and names {len(names)} classes. "
                "Correct label_names in its config.json."
            )
        uses = Counter(names)
        return cls([name if uses[name] == 1 else f"{name} ({index})" for index, name in enumerate(names)], codes)

    def place(self, label: str) -> int:
        """-1 unless the label means exactly one class."""
        found = self._meanings(label)
        return found[0] if len(found) == 1 else -1

    def check(self, labels: Iterable[str], private: Iterable[str]) -> None:
        """`private` labels are also ids, so no message shows them."""
        errors, label_of, private = [], {}, set(private)

        def shown(label: str) -> str:
            return "a label that is also an id" if label in private else repr(label)

        for label in sorted(labels):
            found = self._meanings(label)
            if len(found) == 1 and label_of.setdefault(found[0], label) != label:
                errors.append(f"{shown(label_of[found[0]])} and {shown(label)} mean one class. Use one spelling.")
            elif len(found) != 1:
                near = [] if label in private else self._candidates(label)
                fix = f"Did you mean {' or '.join(map(repr, near))}?" if near else "Rename it, or leave its rows out."
                errors.append(f"{shown(label)} matches {len(found) or 'none'} of its classes. {fix}")
        if errors:
            more = [f"and {len(errors) - _ERRORS_SHOWN} more."] if len(errors) > _ERRORS_SHOWN else []
            indices = "" if self._numbered else f", or by index from 0 to {len(self.names) - 1}"
            raise Refusal(
                f"With model.head=pretrained, each label must be a class of the checkpoint, by name{indices}. "
                "To learn new classes, use model.head=softmax.",
                errors[:_ERRORS_SHOWN] + more,
            )

    def _is_index(self, label: str) -> bool:
        return label.isdecimal() and not self._numbered

    def _candidates(self, label: str) -> list[str]:
        places = self._meanings(label) or [
            place for near in get_close_matches(_folded(label), self._places, n=1) for place in self._places[near]
        ]
        return [self.names[place] for place in places]

    def _meanings(self, label: str) -> list[int]:
        if label in self._exact:
            return [self._exact[label]]
        if self._is_index(label):
            return [int(label)] if len(label) < 10 and int(label) < len(self.names) else []
        return self._places.get(_folded(label), [])

    @cached_property
    def _numbered(self) -> bool:
        """Among classes called 1 to 5, the label 0 is a mistake and no index."""
        return any(name.isdecimal() for name in self.names)

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {name: place for names in (self.codes, self.names) for place, name in enumerate(names)}

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        """The classes by whole name and by each synonym, which commas separate."""
        places = defaultdict(list)
        for place, name in enumerate(self.names):
            spellings = [name, *name.removesuffix(f" ({place})").split(",")]
            for spelling in set(map(_folded, spellings)):
                places[spelling].append(place)
        return dict(places)


def _folded(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def _timm_names(model: Any) -> tuple[Any, Sequence[str]]:
    from timm.data import ImageNetInfo, infer_imagenet_subset

    if names := model.pretrained_cfg.get("label_names"):
        return names, ()
    # timm guesses ImageNet from the number of classes alone.
    if (subset := infer_imagenet_subset(model)) and _IMAGENET_TAG.search(model.pretrained_cfg.get("tag") or ""):
        imagenet = ImageNetInfo(subset)
        return imagenet.label_descriptions(), imagenet.label_names()
    return None, ()
