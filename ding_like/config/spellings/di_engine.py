"""DI-engine's other spellings of the settings of online algorithms."""

import logging
from collections.abc import Container
from typing import Any

from ding_like.config.di_engine.ignored import IMPALA, R2D2, drop_ignored, ignored_by
from ding_like.config.keys import SchemaKeys
from ding_like.config.problems import Problems, show
from ding_like.config.tree import ABSENT, dotted, key_of, lookup, put, settle, take
from ding_like.utils.errors import ConfigError

_IMPALA_CLIP = 0.5
_EMPTY_SECTIONS = ("policy.learn.learner.hook", "policy.learn.learner", "policy.collect.collector", "policy.other")
HOMES = {
    "policy.learn.discount_factor": "policy.discount_factor",
    "policy.collect.discount_factor": "policy.discount_factor",
    "policy.eval.evaluator.stop_value": "env.stop_value",
    "policy.eval.evaluator.n_episode": "env.n_evaluator_episode",
}


def translate(layer: dict[str, Any], keys: SchemaKeys, problems: Problems, keep: Container[str] = ()) -> list[str]:
    """Rewrite one layer of a config in our spelling. Return the keys that were dropped because they do nothing.

    Args:
        keep: Sections whose keys go to a user's own class, and so may mean anything.
    """
    homes = dict(HOMES)
    if ("policy", "collect", "gae_lambda") in keys and ("policy", "model", "action_space") in keys:
        homes["policy.action_space"] = "policy.model.action_space"
    if ("policy", "model", "noise") in keys:
        homes["policy.noisy_net"] = "policy.model.noise"
    if ("policy", "learn", "grad_clip_value") in keys:
        homes["policy.learn.grad_norm"] = "policy.learn.grad_clip_value"
    if key_of(R2D2) in keys:
        homes["policy.learn.target_update_theta"] = "policy.learn.target_theta"
    if key_of(IMPALA) in keys:
        del homes["policy.collect.discount_factor"]
        homes["policy.learn.optim"] = "policy.learn.optimizer"
        if lookup(layer, key_of("policy.learn.grad_clip_type")) == "clip_norm":
            homes["policy.learn.clip_value"] = "policy.learn.grad_clip_value"
    for spelling, home in homes.items():
        if key_of(spelling) not in keys and (value := take(layer, key_of(spelling))) is not ABSENT:
            with problems.gather():
                settle(layer, key_of(home), value, spelling)
    with problems.gather():
        _translate_gradient_clip(layer, keys)
    _translate_bonus_weight(layer)
    dropped = _drop_hard_target_copy(layer, keys) + drop_ignored(layer, ignored_by(keys), keys, problems, keep)
    for key in map(key_of, _EMPTY_SECTIONS):
        if key not in keys and lookup(layer, key) in ({}, None):
            take(layer, key)
    return dropped


def _translate_gradient_clip(layer: dict[str, Any], keys: SchemaKeys) -> None:
    kind_key, value_key = key_of("policy.learn.grad_clip_type"), key_of("policy.learn.grad_clip_value")
    if kind_key in keys or value_key not in keys or (kind := take(layer, kind_key)) is ABSENT:
        return
    if kind is None:
        put(layer, value_key, None)
    elif kind != "clip_norm":
        raise ConfigError(
            f"{dotted(kind_key)} is {show(kind)}, but gradients are clipped by their norm only. "
            "Use 'clip_norm', or null for no clipping."
        )
    elif key_of(IMPALA) in keys and lookup(layer, value_key) is ABSENT:
        put(layer, value_key, _IMPALA_CLIP)


def _drop_hard_target_copy(layer: dict[str, Any], keys: SchemaKeys) -> list[str]:
    """DI-engine's R2D2 moves its target softly whatever `target_update_freq` says. Its configs need `env_num`."""
    spelling = "policy.learn.target_update_freq"
    is_di_engines = key_of(R2D2) in keys and lookup(layer, key_of("policy.collect.env_num")) is not ABSENT
    return [spelling] if is_di_engines and take(layer, key_of(spelling)) is not ABSENT else []


def _translate_bonus_weight(layer: dict[str, Any]) -> None:
    """`intrinsic_reward_rescale` is the weight in configs that leave `intrinsic_reward_weight` open."""
    if isinstance(section := layer.get("reward_model"), dict) and "intrinsic_reward_rescale" in section:
        rescale = section.pop("intrinsic_reward_rescale")
        if section.get("intrinsic_reward_weight") is None:
            section["intrinsic_reward_weight"] = rescale


def announce_conv_sizes(model: dict[str, Any]) -> None:
    shape, sizes = model.get("obs_shape"), model.get("encoder_hidden_size_list")
    if isinstance(shape, list) and len(shape) == 3 and sizes and len(sizes) > 1 and model.get("encoder") is None:
        logging.getLogger("ding_like").warning(
            "policy.model.encoder_hidden_size_list gives only dense layers here, after fixed convolutions. In "
            "DI-engine its first three entries count filters; to come closest, keep only the last."
        )
