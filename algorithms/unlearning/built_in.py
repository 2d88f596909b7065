"""The registry's entries for Rescind's own methods. A plug-in is a class and has no entry, so it can set no flag."""

from dataclasses import dataclass
from pkgutil import resolve_name

from .method import Method


@dataclass(frozen=True)
class BuiltIn:
    target: str
    """`module:Class`, within this package."""
    exact_is_trusted: bool = False
    """Whether its `exact` stands without being held against a retraining: it is one, or checks itself by the rows."""

    def load(self) -> type[Method]:
        return resolve_name(f"{__package__}.{self.target}")


BUILT_IN = (
    BuiltIn("retrain:Retrain", exact_is_trusted=True),
    BuiltIn("exact:Exact", exact_is_trusted=True),
    BuiltIn("fedremoval:FedRemoval"),
    BuiltIn("r2d:R2D"),
    BuiltIn("d2d:D2D"),
    BuiltIn("ease.method:Ease"),
    BuiltIn("orthograd.method:OrthoGrad"),
    BuiltIn("finetune:Finetune"),
    BuiltIn("baselines.shortretrain:ShortRetrain"),
    BuiltIn("baselines.federaser:FedEraser"),
    BuiltIn("baselines.fedosd:FedOsd"),
    BuiltIn("baselines.ferrari:Ferrari"),
    BuiltIn("baselines.pga:Pga"),
    BuiltIn("baselines.gradascent:GradAscent"),
    BuiltIn("baselines.ewsga:Ewsga"),
    BuiltIn("baselines.label_flip:Flipping"),
    BuiltIn("baselines.neggrad:NegGrad"),
    BuiltIn("baselines.neggrad:NegGradPlus"),
    BuiltIn("baselines.scrub:Scrub"),
    BuiltIn("baselines.gdr_gma:GdrGma"),
    BuiltIn("baselines.duck:Duck"),
    BuiltIn("baselines.scar:Scar"),
    BuiltIn("baselines.ssd:Ssd"),
)


def exact_is_trusted(method: Method) -> bool:
    """Whether the method is a flagged entry's very class. A subclass, or a class that takes its names, is not."""
    return any(entry.exact_is_trusted and type(method) is entry.load() for entry in BUILT_IN)
