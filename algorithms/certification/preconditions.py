"""What a certificate needs of the params. An error rules the method out; a gap only makes its result empirical."""

from collections.abc import Sequence

from ...domain.certificates import LinearLoss, NetworkLoss, ProvedLoss
from ...domain.errors import Refusal
from ...domain.params import Params
from ..models.closed_form import is_closed_form

DESCENT_MODES = ("fedavg", "sgd", "full_batch")
LINEAR_HEADS = ("softmax", "ridge")
_FRACTION_OF_STEP_LIMIT = 0.9


def refuse_uncertifiable_training(params: Params) -> None:
    if params.certification.enabled and (errors := mode_errors(params, [params.certification.mode])):
        raise Refusal(f"certification.mode={params.certification.mode} cannot train this model:", errors)


def mode_errors(params: Params, modes: Sequence[str]) -> list[str]:
    """What rules out a method that needs one of these modes. Training has no Adam, momentum or batch norm."""
    model, settings, errors = params.model, params.certification, []
    if settings.mode not in modes:
        errors.append(f"certification.mode is {settings.mode}. Train with certification.mode={' or '.join(modes)}.")
    if params.kind.why_not_provable:
        remedy = "Use certification.mode=none, and retrain or an empirical method."
        return [*errors, f"{params.kind.why_not_provable} {remedy}"]
    if model.tunes_backbone:
        return [
            *errors,
            "the backbone is trained too, and its loss is neither convex nor of known smoothness. Use retrain or an "
            "empirical method, or put a softmax or ridge head on frozen features with model.fine_tune=null.",
        ]
    if model.factory or model.changes_loss or not params.federation.is_plain_sgd:
        return [
            *errors,
            "the proofs are for Rescind's own heads and losses under plain SGD. Leave model.factory, model.loss, "
            "model.class_weight and federation.optimizer, weight_decay and lr_schedule as they come, or use retrain.",
        ]
    if model.fit_on != "public":
        errors.append(
            "the scaler, vocabulary and class list are fitted on the clients' records, and no noise covers them. "
            "Set model.fit_on=public."
        )
    if is_closed_form(params):
        errors.append(
            "a ridge head is solved in closed form, where `exact` needs no noise. To train it in rounds, "
            "set model.solver=fedavg."
        )
    return errors + (_residual_errors(params) if "residual" in modes else _descent_errors(params))


def proof_gaps(params: Params, route: str = "r2d") -> list[str]:
    """Why the constants of r2d or d2d cannot be proved, each with its fix."""
    model, gaps = params.model, []
    if model.tunes_backbone:
        return ["No constants are proved for a backbone that is trained. Use a softmax head with model.fine_tune=null."]
    if model.head not in LINEAR_HEADS and not is_proved_network(params):
        return [
            f"No constants are proved for this model.head={model.head}. Use softmax or ridge, or an mlp with one "
            "hidden layer, model.activation=smelu, model.clip_norm and certification.radius."
        ]
    if route == "d2d" and is_proved_network(params):
        gaps.append("d2d is proved for strongly convex losses only. Use r2d.")
    elif route == "d2d" and not model.ridge:
        gaps.append("d2d is proved for strongly convex losses only. Set model.ridge above 0, or use r2d.")
    if model.clip_norm is None:
        gaps.append("The features' length has no bound. Set model.clip_norm, for example to 1.")
    elif (step := params.federation.learning_rate) and step > (limit := _step_limit(params)):
        gaps.append(f"federation.learning_rate is {step:g}, and the proof holds up to {limit:.4g}. Lower it.")
    return gaps


def is_proved_network(params: Params) -> bool:
    model = params.model
    is_bounded = model.clip_norm is not None and params.certification.radius is not None
    return (model.head, model.activation, len(model.hidden), model.linearise) == (
        "mlp",
        "smelu",
        1,
        False,
    ) and is_bounded


def proved_loss(params: Params, classes: int) -> ProvedLoss:
    model, radius = params.model, params.certification.radius
    assert model.clip_norm is not None
    if radius and is_proved_network(params):
        (hidden,) = model.hidden
        return NetworkLoss(clip_norm=model.clip_norm, ridge=model.ridge, classes=classes, radius=radius, hidden=hidden)
    assert model.head in LINEAR_HEADS
    return LinearLoss(
        kind="softmax" if model.head == "softmax" else "squared",
        clip_norm=model.clip_norm,
        ridge=model.ridge,
        classes=classes,
        radius=params.certification.radius,
    )


def learning_rate(params: Params, default: float) -> float:
    """Where the limit is known the default is near it, because a longer step forgets faster."""
    if params.federation.learning_rate:
        return params.federation.learning_rate
    return default if proof_gaps(params) else _FRACTION_OF_STEP_LIMIT * _step_limit(params)


def _step_limit(params: Params) -> float:
    return proved_loss(params, classes=2).constants().step_limit


def _descent_errors(params: Params) -> list[str]:
    model, errors = params.model, []
    if model.head not in LINEAR_HEADS and model.activation == "relu" and not model.linearise:
        errors.append("ReLU has no smoothness constant. Set model.activation=smelu.")
    if params.federation.client_fraction != 1:
        errors.append("every client must take part in every round. Set federation.client_fraction=1.")
    if not params.federation.rounds:
        errors.append("federation.rounds is 0, so there is nothing to rewind. Raise it.")
    return errors


def _residual_errors(params: Params) -> list[str]:
    errors = []
    if params.model.head not in LINEAR_HEADS and not params.model.linearise:
        errors.append(f"the loss of model.head={params.model.head} is not convex. Set model.linearise=true.")
    if not params.model.ridge:
        errors.append("the loss is not strongly convex. Set model.ridge above 0.")
    if params.certification.radius is not None:
        errors.append("a projected optimum can have a large gradient. Set certification.radius=null.")
    return errors
