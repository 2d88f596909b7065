"""Settings that do nothing for the chosen model, which a user must hear of."""

from collections.abc import Collection

from .. import schema
from ..errors import InputError
from ..task_kinds import Trait
from . import Params
from .parser import as_values, flattened


def idle_settings(params: Params, roles: Collection[str]) -> list[str]:
    """A warning for each changed setting that is not used. `roles` are those that the data has."""
    model, has_head, has_images = params.model, params.has(Trait.HEAD), schema.IMAGE in roles
    if model.backbone and has_head and not has_images:
        # An error, since the guarantee would name a backbone that the model does not have.
        raise InputError("model.backbone reads images, and the data has none. Set it to null. For text, see data.text.")
    is_network, in_rounds = (
        has_head and model.head in ("mlp", "cnn"),
        not (has_head and model.has_closed_form) and model.head != "cca",
    )
    is_table = params.kind.reads_tables and not {*roles} & {*params.kind.inputs}
    is_fitted = has_head and not model.tunes_backbone
    of_rounds = "rounds client_fraction local_epochs batch_size learning_rate optimizer weight_decay lr_schedule"
    used = {
        ("model", "factory checkpoint loss class_weight fine_tune clip_norm fit_on"): has_head,
        ("model", "head"): has_head or model.head == "cca",
        ("model", "random_features known_subjects"): model.head == "kernel",
        ("model", "hidden activation linearise"): is_network,
        ("model", "filters"): has_head and model.head == "cnn",
        ("model", "solver"): has_head and model.head == "ridge",
        ("model", "ridge"): is_fitted and model.head not in ("factory", "kernel"),
        ("model", "pretrain_steps"): model.linearise,
        ("model", "image_size"): has_images,
        ("model", "greyscale"): is_fitted and has_images and not model.backbone,
        ("model", "max_categories min_category_records"): is_table,
        ("model", "text_encoder"): bool(params.data.text),
        ("model", "lora"): params.has(Trait.PAIRS) or (model.tunes_backbone and model.fine_tune != "last_block"),
        ("model", "speech"): params.has(Trait.SPEECH),
        ("federation", of_rounds): in_rounds,
    }
    idle = [f"{section}.{name}." for (section, names), is_used in used.items() if not is_used for name in names.split()]
    given, usual = flattened(as_values(params)), flattened(as_values(Params()))
    changed = [key for key in given if f"{key}.".startswith(tuple(idle)) and given[key] != usual[key]]
    what = f"model.head={model.head}{' in closed form' * (not in_rounds)}" if has_head or not in_rounds else params.task
    return [f"{key} does nothing for {what} on this data." for key in changed]
