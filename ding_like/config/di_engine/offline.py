"""DI-engine's configs for learning from data and for collecting it: their spellings, and their defaults.

DI-engine 0.5.3 has `cql`, `discrete_cql`, `td3_bc` and `bc`. Our defaults for those follow the papers, so a config in
DI-engine's form gets DI-engine's underneath.
"""

import logging
from collections.abc import Container
from typing import Any

from ding_like.config.di_engine.ignored import Only, Rules, drop_ignored
from ding_like.config.keys import SchemaKeys
from ding_like.config.outlines import PolicyClass
from ding_like.config.problems import Problems, show
from ding_like.config.tree import ABSENT, Key, copy_tree, dotted, key_of, lookup, put, settle, take
from ding_like.utils.errors import ConfigError

DATA_PATH, DATA_TYPE = ("policy", "collect", "data_path"), ("policy", "collect", "data_type")
SAVE_PATHS = (("policy", "collect", "save_path"), ("policy", "collect", "expert_data_path"))
WEIGHT_PATHS = (("policy", "collect", "state_dict_path"), ("policy", "collect", "model_path"))
GENERATION_KEYS = (*SAVE_PATHS, *WEIGHT_PATHS, ("policy", "collect", "collect_count"))
"""What a data-generation config holds for its script, or for `collect_demo_data`."""
LOAD_HOOK = ("policy", "learn", "learner", "hook", "load_ckpt_before_run")
CONTINUOUS = ("policy", "continuous")
MODEL_TYPE = ("policy", "model", "type")
_MODEL = MODEL_TYPE[:-1]
_OPTIMIZER, _MOMENTUM = key_of("policy.learn.optimizer"), key_of("policy.learn.optimizer_kwargs.momentum")

IGNORED_OFFLINE: Rules = {
    "policy.random_collect_size": None,
    "policy.learn.update_per_collect": None,
    "policy.learn.data_path": None,
    "policy.other.replay_buffer": None,
    "policy.other.eps": None,
}
_IGNORED_BY_CLONING: Rules = {
    "policy.learn.lr_decay": Only((False,), "Give policy.learn.learning_rate as {start, end, decay} instead."),
    **dict.fromkeys(("policy.learn.ce_label_smooth", "policy.learn.tanh_mask"), Only((False,))),
    **dict.fromkeys(f"policy.learn.{name}" for name in ("decay_epoch", "decay_rate", "warmup_lr", "warmup_epoch")),
    **dict.fromkeys(("policy.learn.momentum", "policy.learn.show_accuracy")),
    **dict.fromkeys(f"policy.collect.{name}" for name in ("noise", "noise_sigma", "noise_range")),
}
_BY_THE_SPACE = "Remove the key: the action space decides between bc and discrete_bc."
IGNORED_BY: dict[str, Rules] = {
    # Here as there, the target's noise is always on, and the Huber threshold is 1.
    "td3_bc": {"policy.learn.noise": None},
    "discrete_cql": {"policy.learn.kappa": None},
    "bc": {**_IGNORED_BY_CLONING, "policy.continuous": Only((True,), _BY_THE_SPACE)},
    "discrete_bc": {
        **_IGNORED_BY_CLONING,
        "policy.continuous": Only((False,), _BY_THE_SPACE),
        "policy.loss_type": None,
        "policy.model.dueling": None,  # A softmax cancels the state's value.
    },
}
# Each of these means something else in another library, so no guess is safe.
_IQL_SYMBOLS = {
    "tau": "Use policy.learn.expectile for the paper's tau, or policy.learn.target_theta for the targets' rate.",
    "beta": "Use policy.learn.temperature, which multiplies the advantage. If yours divides it, give the inverse.",
}
_DATA_HINTS = {
    "naive": "pickles run code, so they are neither read nor written. In DI-engine, convert one with "
    "offline_data_save_type(data, path, 'hdf5').",
    "d4rl": "nothing is downloaded here. Fetch D4RL's HDF5 file, and name it in policy.collect.data_path.",
}

_CLONING = {"obs_norm": False, "learn.batch_size": 32, "learn.learning_rate": 1e-5}
DEFAULTS: dict[str, dict[str, Any]] = {
    "cql": {"model.sigma_type": "clamp"},
    "discrete_cql": {"discount_factor": 0.97, "learn.batch_size": 64, "model.num_quantiles": 32},
    "td3_bc": {
        "obs_norm": False,
        "learn.learning_rate_actor": 1e-3,
        "learn.learning_rate_critic": 1e-3,
        "eval.evaluator.eval_freq": 5000,
    },
    "bc": {**_CLONING, "model.actor_head_hidden_size": 64},
    "discrete_bc": {**_CLONING, "model.encoder_hidden_size_list": [128, 128, 64], "model.actor_head_layer_num": 0},
}
_ADAM = (
    "BC trains with Adam here unless policy.learn.optimizer is set, and policy.learn.weight_decay is 0 if left out. "
    "DI-engine takes SGD or AdamW, with a decay of 1e-4. Check that policy.learn.learning_rate suits the optimiser."
)
_DIFFERENCES = {
    "cql": "Without with_q_entropy, CQL's target values the actor's deterministic action here. DI-engine samples one.",
    "td3_bc": "TD3+BC follows its paper here: gradients are not clipped, and the targets move when the actor does. "
    "DI-engine clips their norm at 1, and moves the targets at every update.",
    "bc": _ADAM,
    "discrete_bc": _ADAM,
}


def _algorithm(policy_class: PolicyClass) -> str:
    """Return the name in the class's schema, which a user's subclass inherits."""
    return str(policy_class.Config.model_fields["type"].default)


def is_their_form(tree: dict[str, Any], create_config: dict[str, Any]) -> bool:
    return bool(create_config) or any(lookup(tree, key) is not ABSENT for key in (DATA_TYPE, CONTINUOUS))


def implied_model(tree: dict[str, Any], policy_class: PolicyClass, is_di_engines: bool = False) -> str | None:
    """Return the model that a config means without naming it. DI-engine's discrete CQL always learns quantiles."""
    model = lookup(tree, _MODEL, None) or {}
    if _algorithm(policy_class) != "discrete_cql" or not isinstance(model, dict) or model.get("type") is not None:
        return None
    return "qrdqn" if is_di_engines or "num_quantiles" in model else None


def translate(
    layer: dict[str, Any], policy_class: PolicyClass, keys: SchemaKeys, problems: Problems, keep: Container[str]
) -> list[str]:
    """What `spellings.di_engine.translate` does, for the keys of this module. Call it before that."""
    algorithm, offline = _algorithm(policy_class), policy_class.data_spec.offline
    rules: Rules = dict.fromkeys([*map(dotted, GENERATION_KEYS), "policy.other.eps.collect"])
    if any(lookup(layer, key) is not ABSENT for key in SAVE_PATHS):
        rules[dotted(LOAD_HOOK)] = None  # Collecting runs no learner.
    with problems.gather():
        _check_data_type(layer, keys)
    if offline:
        rules |= IGNORED_OFFLINE | IGNORED_BY.get(algorithm, {})
        with problems.gather():
            _move(layer, DATA_PATH, ("data", "path"), keys)
        with problems.gather():
            _translate_offline_statistics(layer, is_own_env="env" in keep)
        with problems.gather():
            _translate_own_keys(layer, algorithm, keys, is_own_model="policy.model" in keep)
    if "env" not in keep:
        with problems.gather():
            _move(layer, ("env", "use_act_scale"), ("env", "act_scale"), keys)
        for name, ours in (("norm_obs", "obs_norm"), ("norm_reward", "reward_norm")):
            rules[f"env.{name}.use_norm"] = Only((False,), f"Remove env.{name}, and set policy.{ours}=true.")
        rules["env.norm_obs.offline_stats"] = None
    return drop_ignored(layer, rules, keys, problems, keep)


def _move(layer: dict[str, Any], spelling: Key, home: Key, keys: SchemaKeys) -> None:
    if spelling not in keys and (value := take(layer, spelling)) is not ABSENT and value is not None:
        settle(layer, home, value, dotted(spelling))


def _check_data_type(layer: dict[str, Any], keys: SchemaKeys) -> None:
    if DATA_TYPE in keys or (kind := take(layer, DATA_TYPE)) is ABSENT or kind in ("hdf5", None):
        return
    hint = _DATA_HINTS.get("naive" if kind == "pickle" else str(kind), "a file's format is recognised by its content.")
    raise ConfigError(f"{dotted(DATA_TYPE)} is {show(kind)}, but {hint} Set the key to 'hdf5'.")


def _translate_offline_statistics(layer: dict[str, Any], is_own_env: bool) -> None:
    section = lookup(layer, ("env", "norm_obs"))
    if lookup(section, ("use_norm",), False) and lookup(section, ("offline_stats", "use_offline_stats"), False):
        if is_own_env:
            section["use_norm"] = False  # It may read the key, and must not scale what the policy will.
        else:
            take(layer, ("env", "norm_obs"))
        settle(layer, ("policy", "obs_norm"), True, "env.norm_obs.use_norm")


def _translate_own_keys(layer: dict[str, Any], algorithm: str, keys: SchemaKeys, is_own_model: bool) -> None:
    if algorithm == "iql":
        names = [name for name in _IQL_SYMBOLS if ("policy", "learn", name) not in keys]
        refusals = Problems()
        for name in names:
            if take(layer, ("policy", "learn", name)) is not ABSENT:
                refusals.add(f"Unknown key 'policy.learn.{name}'. {_IQL_SYMBOLS[name]}")
        refusals.raise_any()
    if algorithm in ("bc", "discrete_bc") and lookup(layer, decay := key_of("policy.learn.weight_decay")) is None:
        put(layer, decay, 0.0)
    if algorithm in ("bc", "discrete_bc") and lookup(layer, _OPTIMIZER) == "SGD":
        _move(layer, key_of("policy.learn.momentum"), _MOMENTUM, keys)
    if algorithm == "bc":
        _translate_regression(layer, keys, is_own_model)
    if algorithm == "discrete_bc" and not is_own_model:
        _move(layer, (*_MODEL, "head_hidden_size"), (*_MODEL, "actor_head_hidden_size"), keys)
        if type(layers := lookup(layer, spelling := (*_MODEL, "head_layer_num"))) is int and layers >= 1:
            take(layer, spelling)  # Our actor has one hidden layer more than it counts.
            settle(layer, (*_MODEL, "actor_head_layer_num"), layers - 1, f"{dotted(spelling)}, less one,")


def _translate_regression(layer: dict[str, Any], keys: SchemaKeys, is_own_model: bool) -> None:
    """Under the squared error, only the mean of our Gaussian actor learns, and that is DI-engine's regression."""
    spelling, form = ("policy", "loss_type"), (*_MODEL, "action_space")
    if spelling in keys or (loss := take(layer, spelling)) is ABSENT:
        return
    if loss != "mse_loss":
        raise ConfigError(f"{dotted(spelling)} is {show(loss)}, but only 'mse_loss' is supported. Use that.")
    if not is_own_model and lookup(layer, form) == "regression":
        take(layer, form)
    settle(layer, key_of("policy.learn.loss"), "mse", f"{dotted(spelling)}, once translated,")


def add_defaults(tree: dict[str, Any], policy_class: PolicyClass, has_stock_model: bool) -> None:
    """Give a merged, translated tree DI-engine's value for each setting that it leaves out."""
    algorithm = _algorithm(policy_class)
    for name, value in DEFAULTS.get(algorithm, {}).items():
        if has_stock_model or not name.startswith("model."):
            _set_default(tree, ("policy", *key_of(name)), copy_tree(value))
    if algorithm in ("bc", "discrete_bc") and lookup(tree, _OPTIMIZER) == "SGD":
        _set_default(tree, _MOMENTUM, 0.9)
    widths = lookup(tree, (*_MODEL, "encoder_hidden_size_list"))
    if algorithm == "discrete_bc" and has_stock_model and isinstance(widths, list | tuple) and widths:
        _set_default(tree, (*_MODEL, "actor_head_hidden_size"), widths[-1])


def _set_default(tree: dict[str, Any], key: Key, value: object) -> None:
    if lookup(tree, key) is ABSENT:
        put(tree, key, value)


def announce_differences(policy_class: PolicyClass) -> None:
    if difference := _DIFFERENCES.get(_algorithm(policy_class)):
        logging.getLogger("ding_like").warning(difference)
