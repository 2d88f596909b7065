"""A snapshot of the public Python names, and the ways in which later code can break a program that uses them."""

import ast
import inspect
import re
from enum import Enum
from functools import reduce
from inspect import Parameter
from pkgutil import resolve_name

ALSO_DOCUMENTED = (
    # Named by other pages than that of the Python API.
    "rescind.algorithms.audit.many_runs:forgetting_quality",
    "rescind.algorithms.audit.many_runs:many_runs_epsilon",
    "rescind.algorithms.audit.measuring:calibration_half",
    "rescind.algorithms.models.retrieval.output_adapters:output_layers",
    "rescind.algorithms.unlearning.history:History",
    # Named by deployments.
    "rescind.flows.serve:scheduled_compare_flow",
    "rescind.flows.serve:scheduled_erase_flow",
    # Classes with no public name, reached through a field's or a result's annotation.
    "rescind.algorithms.unlearning.method:Erasure>federation",
    "rescind.algorithms.unlearning.method:Erasure>model",
    "rescind.flows.erase:erase>return",
    "rescind.flows.erase:preview>return",
)
ONLY_MEMBERS = {
    "rescind.algorithms.unlearning.method:Erasure>federation": {"clients", "holders", "run"},
    "rescind.backends.workspace:Workspace": {"ledger", "open", "root", "shards"},
}
"""Of these classes the docs and examples use only some members, and the rest is Rescind's own."""

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def documented_names(source):
    """The names on the source folder's page of the Python API, and those that other pages use."""
    (page,) = (source / "docs").rglob("python.md")
    section = page.read_text().split("## What is public")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `([\w.]+)` \| (.+?) \|", section, re.MULTILINE)
    listed = [f"rescind.{module}:{name}" for module, names in rows for name in re.findall(r"`(\w+)`", names)]
    return [*listed, *ALSO_DOCUMENTED]


def exported_names(package):
    """The names in each `__all__` of the installed package's folder."""
    for path in sorted(package.rglob("*.py")):
        module = ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
                yield from (f"{module}:{name}" for name in ast.literal_eval(node.value))


def snapshot(documented, exported):
    """Of a class that is only exported, the name is kept and not the members."""
    found = {name: {} if inspect.isclass(resolve(name)) else describe(resolve(name)) for name in exported}
    found |= {name: describe(resolve(name), ONLY_MEMBERS.get(name)) for name in documented}
    # A program is handed these, and does not make them.
    return {name: _without_parameters(entry) if ">" in name else entry for name, entry in sorted(found.items())}


def resolve(name):
    first, *hops = name.split(">")
    return reduce(_annotation, hops, resolve_name(first))


def describe(thing, members=None):
    if not inspect.isclass(thing):
        return {"parameters": _parameters(thing)} if callable(thing) else {}
    if issubclass(thing, Enum):
        return {"values": {member.name: repr(member.value) for member in thing}}
    own = [base for base in thing.__mro__ if base.__module__.startswith("rescind.")]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base)) if name[0] != "_"}
    entry = {"members": {name: _member(thing, name) for name in sorted(names if members is None else members)}}
    if issubclass(thing, Exception):
        return entry | {"bases": [base.__name__ for base in thing.__mro__[1:-1]]}
    return entry | {"parameters": _parameters(thing)}


def breaks(released, thing):
    """Why a program that was written against the description `released` could fail with `thing`."""
    today = describe(thing)
    values, bases = today.get("values", {}), today.get("bases", [])
    found = [
        f"{name} is not {value}" for name, value in released.get("values", {}).items() if values.get(name) != value
    ]
    found += [f"it is no {base}" for base in released.get("bases", []) if base not in bases]
    if "parameters" in released:
        found += _call_breaks(released["parameters"], today.get("parameters"), _renamed_fields(thing))
    for name, parameters in released.get("members", {}).items():
        if name not in today.get("members", {}):
            found.append(f"{name} is gone")
        elif parameters is not None:
            renamed = getattr(getattr(thing, name), "released_arguments", {})
            found += [f"{name}: {text}" for text in _call_breaks(parameters, today["members"][name], renamed)]
        elif today["members"][name] is not None:
            found.append(f"{name} has to be called")
    return found


def _call_breaks(released, today, renamed):
    if today is None:
        return ["it cannot be called"]
    old_parameters, new_parameters = _parsed(released), _parsed(today)
    found, known = [], set()
    for place, old in enumerate(old_parameters.values()):
        if old.kind in _VARIADIC:
            new = next((new for new in new_parameters.values() if new.kind is old.kind), None)
        else:
            new = new_parameters.get(old.name) or new_parameters.get(renamed.get(old.name))
        if new is None:
            found.append(f"the argument {old.name} is gone")
            continue
        known.add(new.name)
        keeps_place = old.kind not in _POSITIONAL or list(new_parameters).index(new.name) == place
        if new.kind not in (old.kind, Parameter.POSITIONAL_OR_KEYWORD) or not keeps_place:
            found.append(f"the argument {old.name} has moved")
        if old.default not in (Parameter.empty, new.default):
            found.append(f"the default of {old.name} is no longer {old.default!r}")
    added = [new for name, new in new_parameters.items() if name not in known and new.kind not in _VARIADIC]
    return found + [f"{new.name} is new and required" for new in added if new.default is Parameter.empty]


def _renamed_fields(thing):
    """Old name to new, for a class that `released_as` lets take the old name."""
    docs = {name: str(value.__doc__) for name, value in vars(thing).items() if isinstance(value, property)}
    return {name: doc.split("`")[1] for name, doc in docs.items() if doc.startswith("The released name of")}


def _member(owner, name):
    """The parameters of a method, and None for any other member."""
    value = inspect.getattr_static(owner, name, None)
    if isinstance(value, property) and (current := _renamed_fields(owner).get(name)):
        return _member(owner, current)
    is_method = inspect.isfunction(value) or isinstance(value, classmethod | staticmethod)
    return _parameters(getattr(owner, name)) if is_method else None


def _parameters(function):
    """The parameters as they are written after `lambda`. A default that is no plain value is `Ellipsis`."""
    parameters = inspect.signature(getattr(function, "fn", function)).parameters.values()
    return str(inspect.Signature([Parameter(old.name, old.kind, default=_plain(old.default)) for old in parameters]))[
        1:-1
    ]


def _parsed(parameters):
    return inspect.signature(eval(f"lambda {parameters}: None")).parameters


def _plain(default):
    value = default.value if isinstance(default, Enum) else default
    return value if value is Parameter.empty or value == () or isinstance(value, str | int | float | None) else ...


def _annotation(owner, name):
    return inspect.get_annotations(owner)[name]


def _without_parameters(entry):
    return {key: value for key, value in entry.items() if key != "parameters"}
