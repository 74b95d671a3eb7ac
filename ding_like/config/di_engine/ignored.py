"""DI-engine's keys that do nothing here. They are accepted, and dropped with a notice."""

import logging
import math
from collections.abc import Container
from typing import Any, NamedTuple

from ding_like.config.keys import SchemaKeys
from ding_like.config.problems import Problems, show
from ding_like.config.tree import ABSENT, dotted, key_of, lookup, take


class Only(NamedTuple):
    """The values under which a key may be ignored without changing what is learned, and a hint for any other."""

    values: tuple[object, ...]
    hint: str = "Remove the key."


Rules = dict[str, Only | None]
"""By dotted key. None accepts any value."""

_OFF = Only((False, None))
_UNLIMITED = Only((math.inf, "inf", None), "Remove the key; a smaller replay_buffer_size keeps the data fresher.")
_RESUME = "Remove the key, and set runtime.resume=true to continue a run exactly."
_ONE_STEP = Only((1,), "Remove the key: this algorithm learns from single transitions.")
_ONE_GPU = Only((False,), "Remove the key. Set policy.cuda=true for one GPU, and runtime.learners too for several.")
_NO_REPLAY = "Remove the key: this algorithm has no replay buffer."
_NO_NOISE = Only((False,), "Remove the key, and explore through policy.other.eps.")

IGNORED: Rules = {
    "env.exp_name": None,  # Some of its shipped configs have the key there, where nothing reads it.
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
R2D2, IMPALA, SAC = "policy.learn_unroll_len", "policy.learn.rho_clip_ratio", "policy.learn.target_entropy"
_UNIFORM = Only((False,), "Remove the key: IMPALA replays uniformly.")
IGNORED_BY: dict[str, Rules] = {
    # Here as there, a sequence has burnin_step + learn_unroll_len steps, whatever these say.
    R2D2: dict.fromkeys(("policy.unroll_len", "policy.collect.unroll_len", "policy.collect.traj_len_inf")),
    IMPALA: {
        **dict.fromkeys(f"policy.collect.{name}" for name in ("unroll_len", "discount_factor", "gae_lambda")),
        **dict.fromkeys(f"policy.other.replay_buffer.{name}" for name in ("alpha", "beta", "anneal_step")),
        "policy.priority": _UNIFORM,
        "policy.priority_IS_weight": _UNIFORM,
        "policy.learn.clip_value": None,  # Unless grad_clip_type turns clipping on.
    },
    SAC: {"policy.other.eps": None},
}


def ignored_by(keys: SchemaKeys) -> Rules:
    """Return the rules for the algorithm that has `keys`."""
    rules = dict(IGNORED)
    if ("policy", "other", "replay_buffer") in keys:
        rules["policy.on_policy"] = Only((False,), "Remove the key: this algorithm learns from replay.")
    else:
        rules["policy.learn.epoch_per_collect"] = None  # A2C's configs have it, and pass over their data once.
    for sign, own_rules in IGNORED_BY.items():
        if key_of(sign) in keys:
            rules |= own_rules
    return rules


def drop_ignored(
    layer: dict[str, Any], rules: Rules, keys: SchemaKeys, problems: Problems, keep: Container[str]
) -> list[str]:
    """Remove the keys that `rules` name. Return those whose values may be ignored; any other is a problem."""
    dropped = []
    for spelling, only in rules.items():
        key = key_of(spelling)
        if lookup(layer, key) is ABSENT or key in keys or dotted(key[:-1]) in keep:
            continue
        value = take(layer, key)
        if only is None or (isinstance(value, int | float | str | None) and value in only.values):
            dropped.append(spelling)
        else:
            problems.add(f"{spelling} is {show(value)}, but only {show(only.values[0])} is supported. {only.hint}")
    return dropped


def announce(dropped: list[str]) -> None:
    if dropped:
        names = ", ".join(dict.fromkeys(dropped))
        logging.getLogger("ding_like").warning("These DI-engine settings are accepted but do nothing here: %s.", names)
