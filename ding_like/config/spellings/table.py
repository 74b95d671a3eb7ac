"""Each keyword, and the settings that it stands for. `ding_like/api/keywords.py` has their types and meanings."""

import difflib
from collections.abc import Callable, Container
from typing import NamedTuple

from ding_like.config.spellings import units, values
from ding_like.config.spellings.translation import Translation
from ding_like.config.spellings.values import LEARN, MODEL
from ding_like.config.tree import Key, key_of


class Keyword(NamedTuple):
    name: str
    home: str
    """The setting that it sets, or the first of several. An algorithm without this setting lacks the keyword."""
    convert: Callable[[Translation, object], None] | None = None
    """What sets them, unless the value goes to `home` as it is."""
    needs: str | None = None
    """A further setting that the algorithm must have."""
    unless: str | None = None
    """One that it must not have."""
    takes_none: bool = False
    """Whether None is a value. Otherwise it stands for leaving the keyword out."""


def _scheduled(name: str, home: str, needs: str | None = None) -> Keyword:
    return Keyword(name, home, lambda to, value: to.set(home, values.as_schedule(to, value)), needs)


_ON_POLICY, _REPLAY, _Q = "policy.collect.gae_lambda", "policy.nstep", f"{LEARN}.double"
_SOFT, _CONSERVATIVE, _IQL = f"{LEARN}.auto_alpha", f"{LEARN}.min_q_weight", f"{LEARN}.expectile"
_SMOOTHED, _SEQUENCES = f"{LEARN}.noise_range", "policy.learn_unroll_len"
_RATES = [f"{LEARN}.learning_rate{suffix}" for suffix in ("", "_policy", "_actor")]

# The order counts: a conversion reads what the rows above it have set, and of two rows with one name the first wins.
_SHARED = (
    *(Keyword(name, name) for name in ("seed", "exp_name", "init_from")),
    Keyword("device", "policy.cuda", values.device),
    Keyword("executor", "runtime.executor"),
    Keyword("threads", "runtime.threads"),
    Keyword("progress", "runtime.progress"),
    Keyword("verbose", "runtime.progress", values.verbose),
    Keyword("env_kwargs", "env.kwargs"),
    Keyword("eval_env_kwargs", "env.evaluator_kwargs"),
    Keyword("manager", "env.manager.type"),
    Keyword("max_faults", "env.manager.max_faults"),
    Keyword("info_keys", "env.info_keys"),
    Keyword("best", "policy.eval.best"),
    Keyword("stop_value", "env.stop_value"),
    Keyword("eval_episodes", "env.n_evaluator_episode"),
    Keyword("n_eval_episodes", "env.n_evaluator_episode"),
    Keyword("n_eval_envs", "env.evaluator_env_num"),
    Keyword("gamma", "policy.discount_factor"),
    Keyword("obs_norm", "policy.obs_norm"),
    Keyword("reward_norm", "policy.reward_norm"),
    Keyword("batch_size", f"{LEARN}.batch_size"),
    Keyword("optimizer", f"{LEARN}.optimizer"),
    Keyword("optimizer_class", f"{LEARN}.optimizer"),
    Keyword("optimizer_kwargs", f"{LEARN}.optimizer_kwargs"),
    Keyword("weight_decay", f"{LEARN}.weight_decay"),
    Keyword("max_grad_norm", f"{LEARN}.grad_clip_value", takes_none=True),
    Keyword("encoder", f"{MODEL}.encoder"),
    Keyword("encoder_kwargs", f"{MODEL}.encoder_kwargs"),
    Keyword("features_extractor_kwargs", f"{MODEL}.encoder_kwargs"),
    Keyword("share_features_extractor", f"{MODEL}.share_encoder"),
    Keyword("features_extractor_class", f"{MODEL}.encoder", values.features_extractor),
    Keyword("net_arch", f"{MODEL}.actor_hidden_size_list", values.net_arch),
    Keyword("net_arch", f"{MODEL}.head_hidden_size_list", values.net_arch),
    Keyword("activation_fn", f"{MODEL}.activation"),
    Keyword("initial_std", f"{MODEL}.initial_std", unless=_SMOOTHED),
    Keyword("log_std_init", f"{MODEL}.initial_std", values.log_std_init, unless=_SMOOTHED),
    Keyword("lstm_hidden_size", f"{MODEL}.lstm_size"),
    Keyword("n_quantiles", f"{MODEL}.num_quantiles"),
    Keyword("v_min", f"{MODEL}.v_min"),
    Keyword("v_max", f"{MODEL}.v_max"),
    Keyword("n_critics", f"{MODEL}.critic_num", needs=units.TARGET_SHARE),
    Keyword("target_entropy", f"{LEARN}.target_entropy", values.target_entropy),
    _scheduled("actor_learning_rate", f"{LEARN}.learning_rate_actor"),
    _scheduled("actor_learning_rate", f"{LEARN}.learning_rate_policy", needs=units.TARGET_SHARE),
    _scheduled("critic_learning_rate", f"{LEARN}.learning_rate_critic"),
    _scheduled("critic_learning_rate", f"{LEARN}.learning_rate_q"),
    _scheduled("temp_learning_rate", f"{LEARN}.learning_rate_alpha"),
)
_ONLINE = (
    Keyword("total_timesteps", "max_env_step"),
    Keyword("n_envs", units.ENVS),
    Keyword("env_schedule", "env.schedule"),
    Keyword("n_steps", units.SAMPLES, units.n_steps, needs=_ON_POLICY),
    Keyword("n_steps", _REPLAY),
    Keyword("n_epochs", units.EPOCHS),
    Keyword("gae_lambda", _ON_POLICY),
    _scheduled("clip_range", f"{LEARN}.clip_ratio"),
    Keyword("normalize_advantage", f"{LEARN}.adv_norm"),
    _scheduled("ent_coef", f"{LEARN}.entropy_weight"),
    Keyword("ent_coef", f"{LEARN}.alpha", values.temperature, needs=_SOFT),
    Keyword("vf_coef", f"{LEARN}.value_weight"),
    Keyword("target_kl", f"{LEARN}.target_kl", takes_none=True),
    Keyword("ortho_init", f"{LEARN}.ppo_param_init"),
    Keyword("rms_prop_eps", f"{LEARN}.eps"),
    Keyword("use_rms_prop", f"{LEARN}.optimizer", values.use_rms_prop, needs=f"{LEARN}.eps"),
    Keyword("buffer_size", "policy.other.replay_buffer.replay_buffer_size"),
    Keyword("learning_starts", "policy.random_collect_size"),
    Keyword("prioritized_replay", "policy.priority", values.prioritized_replay),
    Keyword("her", "policy.other.her", values.her, unless=_SEQUENCES),
    Keyword("train_freq", units.SAMPLES, units.train_freq, needs=_REPLAY, unless=_SEQUENCES),
    Keyword("gradient_steps", units.UPDATES, units.gradient_steps),
    Keyword("target_update_interval", units.TARGET_FREQ, units.target_update_interval),
    Keyword("tau", units.TARGET_SHARE, units.q_tau, needs=_Q),
    Keyword("policy_delay", f"{LEARN}.actor_update_freq"),
    Keyword("target_policy_noise", f"{LEARN}.noise_sigma", values.target_noise),
    Keyword("target_noise_clip", _SMOOTHED, values.target_noise_clip),
    Keyword("exploration_initial_eps", f"{units.EPS}.start"),
    Keyword("exploration_final_eps", f"{units.EPS}.end"),
    Keyword("exploration_fraction", f"{units.EPS}.decay", units.exploration_fraction),
    Keyword("action_noise", "policy.collect.noise_sigma", values.action_noise),
    Keyword("eval_freq", units.EVAL_FREQ, units.eval_freq),
)
_OFFLINE = (
    Keyword("eval_freq", units.EVAL_FREQ),
    *(Keyword(name, f"data.{name}") for name in ("columns", "episode_end", "action_low", "action_high", "holdout")),
    Keyword("target_update_interval", units.TARGET_FREQ),
    Keyword("conservative_weight", _CONSERVATIVE),
    Keyword("n_action_samples", f"{LEARN}.num_actions", needs=_CONSERVATIVE),
    Keyword("initial_temperature", f"{LEARN}.alpha", needs=_SOFT),
    Keyword("soft_q_backup", f"{LEARN}.with_q_entropy"),
    Keyword("tau", units.TARGET_SHARE, values.iql_tau, needs=_IQL),
    Keyword("expectile", _IQL),
    Keyword("weight_temp", f"{LEARN}.temperature"),
    Keyword("alpha", _CONSERVATIVE, needs=_Q),
    Keyword("alpha", f"{LEARN}.alpha", needs=_SMOOTHED),
    Keyword("update_actor_interval", f"{LEARN}.actor_update_freq"),
    Keyword("target_smoothing_sigma", f"{LEARN}.noise_sigma"),
    Keyword("target_smoothing_clip", _SMOOTHED, values.target_noise_clip),
)
_LAST = (
    Keyword("tau", units.TARGET_SHARE, unless=_Q),
    *(Keyword("learning_rate", home, values.learning_rate) for home in _RATES),
)
ROWS = (*_SHARED, *_ONLINE, *_OFFLINE, *_LAST)


class Unsupported(NamedTuple):
    """Another library's keyword that has no setting here."""

    advice: str
    harmless: tuple[object, ...] = ()
    """The values, besides None, that ask for what happens anyway."""


_NO_SDE = "There is no state-dependent exploration. Leave it out; initial_std sets the first noise."
_HER = "For hindsight replay use her=True or her=dict(her_replay_k=4), and for priorities prioritized_replay=True."
_FACTORY = "Use net_arch for the widths, or encoder for a network of your own."
UNSUPPORTED = {
    "policy": Unsupported(
        "The network follows from the env's spaces. For your own, use encoder or model.",
        tuple(f"{kind}{memory}Policy" for kind in ("Mlp", "Cnn", "MultiInput") for memory in ("", "Lstm")),
    ),
    "use_sde": Unsupported(_NO_SDE, (False,)),
    "use_sde_at_warmup": Unsupported(_NO_SDE, (False,)),
    "sde_sample_freq": Unsupported(_NO_SDE, (-1,)),
    "clip_range_vf": Unsupported("The critic's loss is never clipped. Use reward_norm=True to keep it small."),
    "tensorboard_log": Unsupported("TensorBoard's files are always in the run's folder. Set it with exp_name."),
    "stats_window_size": Unsupported("Every episode is logged. Average them as you like.", (100,)),
    "optimize_memory_usage": Unsupported("Replay stores each observation once anyway. Leave it out.", (False, True)),
    "replay_buffer_class": Unsupported(_HER),
    "replay_buffer_kwargs": Unsupported(_HER),
    "normalize_images": Unsupported("Images of uint8 are always scaled. To avoid that, use floats.", (True,)),
    "normalize": Unsupported("Use obs_norm and reward_norm."),
    "n_lstm_layers": Unsupported("There is one recurrent layer. Widen it with lstm_hidden_size.", (1,)),
    "target_update_interval": Unsupported("Any target networks move at each update, by tau. Leave it out.", (1,)),
    "share_features_extractor": Unsupported("The actor and each critic have their own encoder.", (False,)),
    "lr": Unsupported("Use learning_rate."),
    "num_envs": Unsupported("Use n_envs."),
    "observation_scaler": Unsupported("Use obs_norm=True to standardise observations."),
    "reward_scaler": Unsupported("Use reward_norm=True to scale rewards."),
    "action_scaler": Unsupported("Actions are always scaled. Give action_low and action_high for their bounds."),
    "alpha_threshold": Unsupported(f"Override {LEARN}.with_lagrange with true, and {LEARN}.lagrange_thresh."),
    "alpha_learning_rate": Unsupported(
        f"Override {LEARN}.with_lagrange with true, and {LEARN}.learning_rate_lagrange.", (0,)
    ),
    "initial_alpha": Unsupported(f"Override {LEARN}.with_lagrange with true, and {LEARN}.initial_lagrange.", (1,)),
    "max_q_backup": Unsupported("The target always uses one next action. Leave it out.", (False,)),
    "q_func_factory": Unsupported("The offline algorithms learn the mean return. Leave it out."),
    "compile_graph": Unsupported("Long runs compile by themselves. Use executor to choose.", (False, True)),
    "policy_type": Unsupported(f"Override {LEARN}.loss: 'mse' is deterministic, and 'nll' stochastic."),
    "max_weight": Unsupported("IQL's weights are clipped at 100.", (100,)),
    **{f"{part}encoder_factory": Unsupported(_FACTORY) for part in ("", "actor_", "critic_", "value_")},
    **{
        f"{part}optim_factory": Unsupported("Use optimizer, weight_decay and optimizer_kwargs.")
        for part in ("", "actor_", "critic_", "temp_", "alpha_")
    },
}


def keywords_of(keys: Container[Key], is_offline: bool) -> dict[str, Keyword]:
    """Return, in the order of translation, the keywords of the algorithm and model that have `keys`."""
    found: dict[str, Keyword] = {}
    for row in (*_SHARED, *(_OFFLINE if is_offline else _ONLINE), *_LAST):
        has_all = all(key_of(key) in keys for key in (row.home, row.needs or row.home))
        if has_all and (row.unless is None or key_of(row.unless) not in keys):
            found.setdefault(row.name, row)
    return found


_HINTS = {
    "lr": ("learning_rate", "learning_rate_policy"),
    "n_timesteps": ("max_env_step",),
    "num_envs": ("collector_env_num",),
    "normalize": ("obs_norm",),
    "net_arch": ("encoder_hidden_size_list",),
    "policy_kwargs": ("model",),
    **dict.fromkeys(("exploration_initial_eps", "exploration_final_eps", "exploration_fraction"), ("eps",)),
    **dict.fromkeys(("dataset", "data_path"), ("data",)),
}
"""For names that are no keywords, or that stand for a whole section."""


def our_names(key: Key) -> tuple[str, ...]:
    """Return the names of the settings that an unknown key may stand for. At the top it may be a misspelt keyword."""
    name = str(key[-1])[:100]
    if len(key) == 1 and name not in _HINTS:
        name = next(iter(difflib.get_close_matches(name, {row.name for row in ROWS}, 1, 0.85)), name)
    return _HINTS.get(name) or tuple(key_of(row.home)[-1] for row in ROWS if row.name == name)
