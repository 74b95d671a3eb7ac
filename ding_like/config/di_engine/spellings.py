"""DI-engine's other spellings of our settings, and its keys for what we leave out.

A key that the policy's own schema or model has is never touched, so a user's algorithm may give it a meaning.
"""

import importlib.util
import logging
import math
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

from ding_like.config.keys import SchemaKeys
from ding_like.config.problems import Problems, show
from ding_like.config.schema import Count, Fraction, Section
from ding_like.config.tree import ABSENT, Key, dotted, lookup, put, take
from ding_like.utils.errors import ConfigError, did_you_mean


class Only(NamedTuple):
    """The values under which a key may be ignored without changing what is learned, and the cure for any other."""

    values: tuple[Any, ...]
    cure: str = "Remove the key."


_OFF = Only((False, None))
_UNLIMITED = Only((math.inf, "inf", None), "Remove the key; a smaller replay_buffer_size keeps the data fresher.")
_RESUME = "Remove the key, and set runtime.resume=true to continue a run exactly."
_ONE_STEP = Only((1,), "Remove the key: this algorithm learns from single transitions.")
_ONE_GPU = Only((False,), "Remove the key. Set policy.cuda=true for one GPU, and runtime.learners too for several.")
_NO_REPLAY = "Remove the key: this algorithm has no replay buffer."
_NO_NOISE = Only((False,), "Remove the key, and explore through policy.other.eps.")

# Accepted, and dropped with a notice. None means with any value.
_IGNORED: dict[str, Only | None] = {
    "env.replay_path": None,
    "env.manager.episode_num": Only((math.inf, "inf", None), "Remove the key, and end the run with max_env_step."),
    "env.manager.auto_reset": Only((True,), "Remove the key: an env is always reset when its episode ends."),
    "env.manager.max_retry": None,
    "env.manager.retry_type": None,
    "env.manager.retry_waiting_time": None,
    "env.manager.shared_memory": None,
    "env.manager.copy_on_get": None,
    "env.manager.connect_timeout": None,
    "env.manager.reset_inplace": None,
    "env.manager.wait_num": None,
    "env.manager.step_wait_timeout": None,
    "policy.on_policy": None,
    "policy.action_space": Only(("discrete", "continuous"), "Use an env with Discrete or Box actions."),
    "policy.load_path": None,
    "policy.command": None,
    "policy.transition_with_policy_data": None,
    "policy.bp_update_sync": None,
    "policy.unroll_len": _ONE_STEP,
    "policy.multi_gpu": _ONE_GPU,
    "policy.multi_agent": _OFF,
    "policy.noisy_net": _NO_NOISE,
    "policy.reward_batch_norm": Only((False,), "Remove the key, or set policy.reward_norm=true."),
    "policy.priority": Only((False,), _NO_REPLAY),
    "policy.priority_IS_weight": Only((False,), _NO_REPLAY),
    "policy.random_collect_size": Only((0,), _NO_REPLAY),
    "policy.nstep": Only((1,), _NO_REPLAY),
    "policy.nstep_return": _OFF,
    "policy.model.noise": _NO_NOISE,
    "policy.model.share_encoder": _OFF,
    "policy.model.impala_cnn_encoder": Only((False,), "Pass your own module as policy.model.encoder."),
    "policy.learn.multi_gpu": _ONE_GPU,
    "policy.learn.nstep": Only((1,), "Remove the key; algorithms with replay take policy.nstep."),
    "policy.learn.nstep_return": _OFF,
    "policy.learn.update_per_collect": Only((1,), "Remove the key; PPO takes policy.learn.epoch_per_collect."),
    "policy.learn.log_space": Only((True,), "Remove the key: alpha is always learned through its logarithm."),
    "policy.learn.init_w": Only((3e-3,), "Remove the key, and pass your own model to choose its first weights."),
    "policy.learn.reparameterization": Only((True,)),
    "policy.learn.value_network": _OFF,
    "policy.learn.resume_training": Only((False,), _RESUME),
    "policy.learn.learner.hook.load_ckpt_before_run": Only(("", None), _RESUME),
    "policy.learn.learner.hook.log_show_after_iter": None,
    "policy.learn.learner.hook.save_ckpt_after_iter": None,
    "policy.learn.learner.hook.save_ckpt_after_run": None,
    "policy.learn.learner.load_path": None,
    "policy.learn.learner.train_iterations": None,
    "policy.learn.learner.dataloader": None,
    "policy.learn.learner.log_policy": None,
    "policy.collect.unroll_len": _ONE_STEP,
    "policy.collect.env_num": None,
    "policy.collect.collector_logit": None,
    "policy.collect.collector_env_num": None,
    "policy.collect.collector.get_train_sample": None,
    "policy.collect.collector.collect_print_freq": None,
    "policy.collect.collector.deepcopy_obs": None,
    "policy.collect.collector.transform_obs": None,
    "policy.eval.env_num": None,
    "policy.eval.evaluator.render": None,
    "policy.eval.evaluator.figure_path": None,
    "policy.other.replay_buffer.type": Only(("advanced", "deque", "naive", "episode")),
    "policy.other.replay_buffer.max_use": None,
    "policy.other.replay_buffer.max_staleness": _UNLIMITED,
    "policy.other.replay_buffer.sliced": _OFF,
    "policy.other.replay_buffer.deepcopy": None,
    "policy.other.replay_buffer.enable_track_used_data": None,
}
# Each algorithm is known by a key of its own, so that a user's subclass is read as its parent is.
_R2D2, _IMPALA, _SAC = "policy.learn_unroll_len", "policy.learn.rho_clip_ratio", "policy.learn.target_entropy"
_UNIFORM = Only((False,), "Remove the key: IMPALA replays uniformly.")
_IGNORED_BY: dict[str, dict[str, Only | None]] = {
    # Here as there, a sequence has burnin_step + learn_unroll_len steps, whatever these say.
    _R2D2: dict.fromkeys(("policy.unroll_len", "policy.collect.unroll_len", "policy.collect.traj_len_inf")),
    _IMPALA: {
        **dict.fromkeys(f"policy.collect.{name}" for name in ("unroll_len", "discount_factor", "gae_lambda")),
        **dict.fromkeys(f"policy.other.replay_buffer.{name}" for name in ("alpha", "beta", "anneal_step")),
        "policy.priority": _UNIFORM,
        "policy.priority_IS_weight": _UNIFORM,
        "policy.learn.clip_value": None,  # Unless grad_clip_type turns clipping on.
        "policy.learn.optim": Only(("adam",), "Remove the key, and tune policy.learn.learning_rate for Adam."),
    },
    _SAC: {"policy.other.eps": None},
}
_IMPALA_CLIP = 0.5
_EMPTY_SECTIONS = ("policy.learn.learner.hook", "policy.learn.learner", "policy.collect.collector", "policy.other")
_HOMES = {
    "policy.learn.discount_factor": "policy.discount_factor",
    "policy.collect.discount_factor": "policy.discount_factor",
    "policy.eval.evaluator.stop_value": "env.stop_value",
    "policy.eval.evaluator.n_episode": "env.n_evaluator_episode",
}
_MANAGER_TYPES = {"base_v2": "base", "subprocess_v2": "subprocess", "async_subprocess": "subprocess"}
_CREATE_HOMES = {
    "policy": ("policy",),
    "env": ("env",),
    "env_manager": ("env", "manager"),
    "reward_model": ("reward_model",),
}
# There is one of each of these parts, which does the work of the types listed.
_CREATE_TYPES = {
    "replay_buffer": ("advanced", "deque", "naive", "episode"),
    "collector": ("sample", "episode"),
    "evaluator": ("interaction",),
    "learner": ("base",),
}

LR_SCHEDULER = ("policy", "learn", "lr_scheduler")


class LrScheduler(Section):
    """PPO's rate falls to `min_lr_lambda` times its first value over `epoch_num` collections."""

    epoch_num: Count
    min_lr_lambda: Fraction


def key_of(text: str) -> Key:
    return tuple(text.split("."))


def settle(layer: dict[str, Any], home: Key, value: Any, origin: str) -> None:
    present = lookup(layer, home, None)
    if present is not None and present != value:
        raise ConfigError(f"{origin} is {show(value)}, but {dotted(home)} is {show(present)}. Keep only the second.")
    put(layer, home, value)


def _rename_manager(section: Any) -> None:
    if isinstance(kind := lookup(section, ("type",)), str):
        section["type"] = _MANAGER_TYPES.get(kind, kind)


def _add_imports(layer: dict[str, Any], section: str, names: Any) -> None:
    both = (lookup(layer, (section, "import_names"), None) or [], names or [])
    if joined := [name for part in both for name in (part if isinstance(part, list | tuple) else [part])]:
        put(layer, (section, "import_names"), joined)


def gather_types(layer: dict[str, Any], create_config: dict[str, Any], problems: Problems) -> None:
    """Move into `layer` the types and imports that DI-engine keeps elsewhere. The rest needs the classes they name."""
    _rename_manager(lookup(layer, ("env", "manager")))
    _rename_manager(create_config.get("env_manager"))
    if (names := take(layer, ("policy", "model", "import_names"))) is not ABSENT:
        _add_imports(layer, "policy", names)
    for name, section in create_config.items():
        with problems.gather():
            _adopt_create_section(layer, name, section)


def _adopt_create_section(layer: dict[str, Any], name: str, section: Any) -> None:
    origin = f"create_config.{name}"
    if name not in _CREATE_HOMES and name not in _CREATE_TYPES:
        raise ConfigError(f"Unknown key '{origin}'.{did_you_mean(name, [*_CREATE_HOMES, *_CREATE_TYPES])}")
    if not isinstance(section, dict):
        raise ConfigError(f"{origin} should be a dict with `type` and maybe `import_names`, but is {show(section)}.")
    for key in section.keys() - {
        "type",
        "import_names",
        "cfg_type",
    }:  # The last is a label in DI-engine's saved configs.
        raise ConfigError(f"Unknown key '{origin}.{key}'.{did_you_mean(key, ('type', 'import_names'))}")
    if name in ("policy", "env"):
        _add_imports(layer, name, section.get("import_names"))
    if (kind := section.get("type")) is None:
        return
    if name in _CREATE_HOMES:
        settle(layer, (*_CREATE_HOMES[name], "type"), kind, f"{origin}.type")
    elif kind not in _CREATE_TYPES[name]:
        raise ConfigError(f"{origin}.type is {show(kind)}, which is not offered. Remove that section.")
    elif (name, kind) == ("replay_buffer", "episode"):
        logging.getLogger("ding_like").warning(
            "%s.type is 'episode', but replay_buffer_size counts transitions here. To keep as many episodes, multiply "
            "it by their length.",
            origin,
        )
    elif kind == "episode" and lookup(layer, ("policy", "collect", "n_episode"), None) is None:
        raise ConfigError(f"{origin}.type is 'episode', so set policy.collect.n_episode.")


def is_di_engine_module(name: str) -> bool:
    """Whether `name` lies in DI-engine's packages. We have a `dizoo` of our own, with other modules."""
    package = name.partition(".")[0]
    if package != "dizoo":
        return package == "ding"
    try:
        return importlib.util.find_spec(name) is None
    except (ImportError, ValueError):
        return True


def import_cure(error: BaseException | None) -> str:
    """Return what to add to the message of an import that a user's file has kept from DI-engine."""
    name = (error.name or "") if isinstance(error, ImportError) else ""
    if name == "ding":
        return ". Import from ding_like instead"
    if name.partition(".")[0] == "ding_like":
        return ". Not all of DI-engine's helpers are here: docs/migration.md lists what replaces them"
    return ""


def translate(layer: dict[str, Any], keys: SchemaKeys, problems: Problems, keep: Container[str] = ()) -> list[str]:
    """Rewrite one layer of a config in our spelling. Return the keys that were dropped because they do nothing.

    Args:
        keep: Sections whose keys go to a user's own class, and so may mean anything.
    """
    homes = dict(_HOMES)
    if ("policy", "collect", "gae_lambda") in keys and ("policy", "model", "action_space") in keys:
        homes["policy.action_space"] = "policy.model.action_space"
    if ("policy", "model", "noise") in keys:
        homes["policy.noisy_net"] = "policy.model.noise"
    if ("policy", "learn", "grad_clip_value") in keys:
        homes["policy.learn.grad_norm"] = "policy.learn.grad_clip_value"
    if key_of(_R2D2) in keys:
        homes["policy.learn.target_update_theta"] = "policy.learn.target_theta"
    if key_of(_IMPALA) in keys:
        del homes["policy.collect.discount_factor"]
        if lookup(layer, key_of("policy.learn.grad_clip_type")) == "clip_norm":
            homes["policy.learn.clip_value"] = "policy.learn.grad_clip_value"
    for spelling, home in homes.items():
        if key_of(spelling) not in keys and (value := take(layer, key_of(spelling))) is not ABSENT:
            with problems.gather():
                settle(layer, key_of(home), value, spelling)
    with problems.gather():
        _translate_gradient_clip(layer, keys)
    _translate_bonus_weight(layer)
    rules = dict(_IGNORED)
    if ("policy", "other", "replay_buffer") in keys:
        rules["policy.on_policy"] = Only((False,), "Remove the key: this algorithm learns from replay.")
    else:
        rules["policy.learn.epoch_per_collect"] = None  # A2C's configs have it, and pass over their data once.
    for sign, own_rules in _IGNORED_BY.items():
        if key_of(sign) in keys:
            rules |= own_rules
    dropped = _drop_hard_target_copy(layer, keys) + drop_ignored(layer, rules, keys, problems, keep)
    for key in map(key_of, _EMPTY_SECTIONS):
        if key not in keys and lookup(layer, key) in ({}, None):
            take(layer, key)
    return dropped


def drop_ignored(
    layer: dict[str, Any], rules: Mapping[str, Only | None], keys: SchemaKeys, problems: Problems, keep: Container[str]
) -> list[str]:
    """Remove the keys that `rules` name. Return those whose values may be ignored; any other is a problem."""
    dropped = []
    for spelling, only in rules.items():
        key = key_of(spelling)
        if key in keys or dotted(key[:-1]) in keep or (value := take(layer, key)) is ABSENT:
            continue
        if only is None or (isinstance(value, int | float | str | None) and value in only.values):
            dropped.append(spelling)
        else:
            problems.add(f"{spelling} is {show(value)}, but only {show(only.values[0])} is supported. {only.cure}")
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
    elif key_of(_IMPALA) in keys and lookup(layer, value_key) is ABSENT:
        put(layer, value_key, _IMPALA_CLIP)


def _drop_hard_target_copy(layer: dict[str, Any], keys: SchemaKeys) -> list[str]:
    """DI-engine's R2D2 moves its target softly whatever `target_update_freq` says. Its configs need `env_num`."""
    spelling = "policy.learn.target_update_freq"
    is_theirs = key_of(_R2D2) in keys and lookup(layer, key_of("policy.collect.env_num")) is not ABSENT
    return [spelling] if is_theirs and take(layer, key_of(spelling)) is not ABSENT else []


def _translate_bonus_weight(layer: dict[str, Any]) -> None:
    """`intrinsic_reward_rescale` is the weight in configs that leave `intrinsic_reward_weight` open."""
    if isinstance(section := layer.get("reward_model"), dict) and "intrinsic_reward_rescale" in section:
        rescale = section.pop("intrinsic_reward_rescale")
        if section.get("intrinsic_reward_weight") is None:
            section["intrinsic_reward_weight"] = rescale


def take_lr_scheduler(tree: dict[str, Any], keys: SchemaKeys) -> Any:
    """Remove and return `lr_scheduler`, or None. It waits for the merge, as any layer may set what it scales."""
    if LR_SCHEDULER in keys or key_of("policy.learn.learning_rate") not in keys.schedules:
        return None
    scheduler = take(tree, LR_SCHEDULER)
    return None if scheduler is ABSENT else scheduler


def apply_lr_scheduler(tree: dict[str, Any], scheduler: LrScheduler) -> None:
    """Turn the learning rate of a complete tree into the schedule that `scheduler` describes."""
    learn, collect = tree["policy"]["learn"], tree["policy"]["collect"]
    if isinstance(rate := learn["learning_rate"], dict):
        raise ConfigError(
            f"{dotted(LR_SCHEDULER)} is given, and policy.learn.learning_rate is a schedule too. Set the first to null."
        )
    if collect["n_episode"] is not None:
        raise ConfigError(
            f"{dotted(LR_SCHEDULER)} counts collections, whose length policy.collect.n_episode leaves open. "
            "Give policy.learn.learning_rate as {start, end, decay} instead."
        )
    decay = scheduler.epoch_num * collect["n_sample"]
    learn["learning_rate"] = {"type": "linear", "start": rate, "end": rate * scheduler.min_lr_lambda, "decay": decay}


def announce_conv_sizes(model: dict[str, Any]) -> None:
    shape, sizes = model.get("obs_shape"), model.get("encoder_hidden_size_list")
    if isinstance(shape, list) and len(shape) == 3 and sizes and len(sizes) > 1 and model.get("encoder") is None:
        logging.getLogger("ding_like").warning(
            "policy.model.encoder_hidden_size_list gives only dense layers here, after fixed convolutions. In "
            "DI-engine its first three entries count filters; to come closest, keep only the last."
        )


def announce(dropped: list[str]) -> None:
    if dropped:
        names = ", ".join(dict.fromkeys(dropped))
        logging.getLogger("ding_like").warning("These DI-engine settings are accepted but do nothing here: %s.", names)
