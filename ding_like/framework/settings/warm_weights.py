"""`init_from`, in the policy: loading another run's networks and scalers, so that it acts as that run did."""

import numpy as np
import torch

from ding_like.config.choices import is_chosen
from ding_like.config.tree import CompleteConfig
from ding_like.framework.settings.warm_start import SUPPORT, Source, same_actions
from ding_like.model import ContinuousQAC
from ding_like.model.moments import RunningMoments
from ding_like.policy import Policy
from ding_like.policy.optim import move_target
from ding_like.policy.parts import load_other_weights
from ding_like.policy.preprocessing import encoding_of
from ding_like.policy.views import warn_of_dropped_scales
from ding_like.spaces import ObservationLayout, action_spec, space_from_dict, true_bounds
from ding_like.utils.state import load_module

_FIRST_VALUES = {"log_alpha": "alpha", "log_lagrange": "initial_lagrange", "multiplier": "initial_lambda"}
_WEIGHT_OF_STATISTICS = 10**6
"""In steps. Those of a small log would else give way during the warm-up, and change the actions without an update."""
_WITHOUT_ACTIONS = {"value"}
"""The networks beside a model that take no actions, and so fit any bounds."""


def load_warm_start(cfg: CompleteConfig, policy: Policy) -> None:
    """Call this once the policy is bound to its spaces."""
    source = Source(cfg)
    content, model = source.content, policy.model
    if ":" in (source.model["type"] or ":") and not policy.model_was_given and "type" not in policy.model_config:
        if source.lacks_encoder:
            source.refuse(
                "it holds your own encoder. Set policy.model.encoder, or name a run's folder whose config does."
            )
        source.refuse(f"it holds your own {content['model_class']}. Name it as policy.model.type=module:Class.")
    if content["spaces"]:
        observations = space_from_dict(content["spaces"]["observation"])
        if encoding_of(ObservationLayout(observations)) != encoding_of(policy.observations):
            source.refuse(f"it observes {observations}, not {policy.observations.space}. Use an env like its own.")
    move = _move_of_actions(source, policy)

    weights, own = dict(content["model"]), model.state_dict()
    critics = [{key for key in side if key.startswith("critic.")} for side in (own, weights)]
    fresh = {} if all(critics) else {key: own[key].clone() for key in critics[0]}  # Imitation has no critics.
    weights = {key: value for key, value in weights.items() if all(critics) or key not in critics[1]} | fresh
    if isinstance(model, ContinuousQAC) and model.learned_range:
        weights.setdefault("actor.range", own["actor.range"].new_tensor([[-1], [1]]).expand_as(own["actor.range"]))
    if "support" in own and any(is_chosen(cfg, ("policy", "model", key)) for key in SUPPORT):
        weights["support"] = own["support"]
    load_module(model, weights, "model")
    if move is not None and isinstance(model, ContinuousQAC):
        model.move_actions(*torch.tensor(np.stack(move), dtype=torch.float32, device=policy.device))
        model.load_state_dict(fresh, strict=False)

    # Whoever gives the new run its spaces knows whether their bounds are guessed.
    policy.origin = {**origin, "bounds_guessed": False} if (origin := content.get("origin")) else {}
    for name, part in policy.parts_for("acting", "warm_start").items():
        if name in content and part is not model:
            load_module(part, content[name], name)
    for part in () if policy.data_spec.offline else policy.preprocess.modules():
        if isinstance(part, RunningMoments) and part.count > 0:
            part.count.clamp_(min=_WEIGHT_OF_STATISTICS)
    others = dict(content.get("others", {}))
    for name, setting in _FIRST_VALUES.items():
        key = ("policy", "learn", setting)
        if is_chosen(cfg, key) and cfg.policy.learn.get(setting) != content["policy"]["learn"].get(setting):
            others.pop(name, None)
    load_other_weights(policy, others)
    warn_of_dropped_scales(policy, content)
    if (target := policy.parts_for("training").get("target_model")) is not None:
        move_target(target, model)


def _move_of_actions(source: Source, policy: Policy) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the scale and shift that take the saved policy's actions to this one's scale, unless that is the same."""
    theirs, ours = source.actions, action_spec(true_bounds(policy.actions.space))
    if theirs is None or same_actions(theirs, ours):
        return None
    can_move = isinstance(policy.model, ContinuousQAC) and policy.model.learned_range
    can_move = can_move and not any(
        name in source.content for name in policy.parts_for("warm_start").keys() - _WITHOUT_ACTIONS
    )
    if can_move and theirs.size == ours.size:
        slack = 1e-6 * ours.radius
        if (theirs.low >= ours.low - slack).all() and (theirs.high <= ours.high + slack).all():
            radius = np.where(ours.radius > 0, ours.radius, 1)
            return theirs.radius / radius, (theirs.centre - ours.centre) / radius
    hint = "Give this env those bounds"
    if policy.data_spec.offline or source.content.get("origin", {}).get("bounds_guessed"):
        hint = "Give both runs the same data.action_low and data.action_high"
    elif not theirs.counts:
        hint += "; to stretch its actions on purpose, do that with Gymnasium's RescaleAction"
    source.refuse(f"it acts in {theirs.space}, and init_from cannot keep its actions in {ours.space}. {hint}.")
