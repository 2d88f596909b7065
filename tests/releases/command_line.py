"""A snapshot of the commands, with their arguments and flags."""

from typer.main import get_command

from releases.params import words
from rescind.cli.app import app


def snapshot():
    """For each command, its arguments by position and its options by each of their flags."""
    return dict(_commands("rescind", get_command(app)))


def breaks(released, today):
    """Why a line that the released command took could fail today, or mean something else."""
    found = [f"{name} is gone" for name in released if name not in today]
    found += [f"{name} is new and required" for name, new in today.items() if new["required"] and name not in released]
    for name in released.keys() & today.keys():
        old, new = released[name], today[name]
        found += [f"{name} had {key} {old[key]!r}" for key in ("is_flag", "default") if new[key] != old[key]]
        found += [f"{name} is now required"] * (new["required"] > old["required"])
        found += [f"{name} takes only one value"] * (new["repeats"] < old["repeats"])
        if new["choices"]:
            found += [
                f"{name} refuses {text}" for text in old["choices"] or ["free text"] if text not in new["choices"]
            ]
    return sorted(found)


def _commands(name, command):
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    options = [parameter for parameter in command.params if parameter not in arguments]
    described = {f"argument {place}": _parameter(argument) for place, argument in enumerate(arguments, 1)}
    yield (
        name,
        described | {flag: _parameter(option) for option in options for flag in option.opts + option.secondary_opts},
    )
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {word}", subcommand)


def _parameter(parameter):
    default = getattr(parameter.default, "value", parameter.default)
    return {
        "required": parameter.required,
        "is_flag": getattr(parameter, "is_flag", False),
        "repeats": parameter.multiple or parameter.nargs == -1,
        "choices": words(parameter.type_descriptor.annotation),
        "default": None if default is None else str(default),
    }
