"""The unlearning methods, by name. Other packages add theirs under the entry-point group `rescind.methods`."""

from collections.abc import Iterable
from functools import cache
from importlib.metadata import entry_points

from ...domain.errors import InputError, Refusal, suggest
from ...domain.params import Params
from ...domain.params.parser import parse
from ..federation.hooks import TrainingHook
from .apply import model_errors
from .built_in import BUILT_IN
from .method import Method

AUTO = "auto"


@cache
def method_types() -> dict[str, type[Method]]:
    built_in = [entry.load() for entry in BUILT_IN]
    found: dict[str, type[Method]] = {}
    for kind in [*built_in, *(entry.load() for entry in entry_points(group="rescind.methods"))]:
        if kind.name == AUTO or found.setdefault(kind.name, kind) is not kind:
            raise InputError(f"{kind.__module__} registers the method {kind.name!r}, a name that is taken. Rename it.")
    return found


def configured(name: str, params: Params) -> Method:
    """The method, with its entry in `params.methods`."""
    if name not in method_types():
        raise InputError(f"There is no method {name!r}. {suggest(name, [AUTO, *method_types()])}")
    kind = method_types()[name]
    return kind(parse(kind.config_type, params.methods.get(name, {}), prefix=f"methods.{name}."))


def prepared_methods(params: Params) -> list[Method]:
    """The methods that training stores state for. Checks every method name and config in the params."""
    for name in {*params.methods, params.erase.method} - {AUTO}:
        configured(name, params)
    if params.erase.methods is None:
        methods = [configured(name, params) for name in method_types()]
        return [method for method in methods if not model_errors(method, params)]
    methods = [configured(name, params) for name in params.erase.methods if name != AUTO]
    if errors := [f"{method.name}: {error}" for method in methods for error in model_errors(method, params)]:
        raise Refusal("erase.methods lists methods that cannot serve this model:", errors)
    return methods


def hooks_for(params: Params) -> list[TrainingHook]:
    return hooks_of(prepared_methods(params), params)


def hooks_of(methods: Iterable[Method], params: Params) -> list[TrainingHook]:
    """The methods' training hooks, each once, since methods that need the same thing share a hook."""
    return list({hook.name: hook for method in methods for hook in method.hooks(params)}.values())
