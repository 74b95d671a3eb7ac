"""Keys that an algorithm has, but that do nothing under the run's other settings."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from ding_like.config.checks.keywords import keyword_defaults
from ding_like.config.checks.policy import stock_model
from ding_like.config.choices import is_chosen, is_meant_for_us, is_overridden, is_same, is_spelt_out, keys_in
from ding_like.config.classes import find_policy
from ding_like.config.files.saving import inline
from ding_like.config.outlines import PolicyClass
from ding_like.config.problems import Problems
from ding_like.config.schema import EnvConfig, LeagueConfig, RndConfig
from ding_like.config.schema.runtime import RuntimeConfig
from ding_like.config.tree import ABSENT, ConfigTree, Key, copy_tree, dotted, key_of, lookup
from ding_like.utils.registry import is_stock


class Switch(NamedTuple):
    """A key, and the keys in `section` that count only while its value passes a test."""

    key: str
    is_on: Callable[[object], bool]
    needed: str
    section: str
    names: tuple[str, ...]


def _on(key: str, section: str, *names: str) -> Switch:
    return Switch(key, bool, "true", section, names)


def _at(key: str, value: object, section: str, *names: str) -> Switch:
    return Switch(key, lambda actual: actual == value, inline(value), section, names)


_SECTIONS = {"runtime": RuntimeConfig, "env": EnvConfig, "reward_model": RndConfig, "league": LeagueConfig}
_LEARN, _MODEL, _HER = "policy.learn", "policy.model", "policy.other.her"
_SWITCHES = (
    _on(f"{_LEARN}.auto_alpha", _LEARN, "learning_rate_alpha", "target_entropy"),
    _on(f"{_LEARN}.noise", _LEARN, "noise_sigma", "noise_range"),
    _on(f"{_LEARN}.with_lagrange", _LEARN, "lagrange_thresh", "initial_lagrange", "learning_rate_lagrange"),
    _on(f"{_LEARN}.use_td_target_ratio", _LEARN, "clip_dynamics_ratio_min", "clip_dynamics_ratio_max"),
    _on(f"{_LEARN}.use_adaptive_weighting", _LEARN, "adaptive_weighting_min", "adaptive_weighting_max"),
    _on(f"{_LEARN}.train_dynamics", _LEARN, "learning_rate_dynamics"),
    _on("policy.priority", "policy.other.replay_buffer", "alpha"),
    _on("policy.priority_IS_weight", "policy.other.replay_buffer", "beta", "anneal_step"),
    _on("policy.priority", _LEARN, "priority_eta"),
    _at("policy.collect.n_episode", None, "policy.collect", "n_sample"),
    Switch(f"{_HER}.episode_size", bool, "set too", _HER, ("sample_per_episode",)),
    Switch(f"{_HER}.sample_per_episode", bool, "set too", _HER, ("episode_size",)),
    _at(f"{_MODEL}.sigma_type", "fixed", _MODEL, "fixed_sigma_value"),
    _at(f"{_MODEL}.critic_num", None, _MODEL, "twin_critic"),
    _at(f"{_MODEL}.distributional", False, _LEARN, "loss"),
    _at("policy.plan.d_uncertainty_threshold", None, "policy.plan", "uncertainty_percentile"),
    _at(f"{_HER}.episode_size", None, _LEARN, "batch_size"),
    _on(f"{_MODEL}.distributional", _MODEL, "v_min", "v_max", "n_atom"),
    *(
        _at(f"{_MODEL}.{part}_hidden_size_list", None, _MODEL, f"{part}_head_hidden_size", f"{part}_head_layer_num")
        for part in ("actor", "critic")
    ),
    _on("reward_model.obs_norm", "reward_model", "obs_norm_clamp_min", "obs_norm_clamp_max"),
    _on("reward_model.extrinsic_reward_norm", "reward_model", "extrinsic_reward_norm_max"),
    Switch("league.scripted", bool, "set too", "league", ("scripted_share",)),
    _at("env.manager.type", "subprocess", "env.manager", "workers", "context"),
    Switch("runtime.collectors", bool, "1 or more", "runtime", ("policy_lag",)),
)
# Offline, the two work together.
_HARD_COPIES = _at(f"{_LEARN}.target_update_freq", None, _LEARN, "target_theta")


def refuse_idle_keys(cfg: ConfigTree, ran: Mapping[str, Any], collects: bool, is_new: Callable[[Key], bool]) -> None:
    """Refuse a key that the user has set and the run would ignore, unless they have also turned it off themselves.

    Args:
        ran: The config as it runs.
        collects: Whether the pipeline has a collector.
        is_new: Whether a key differs from what a resumed run began with.
    """
    policy_class, problems = find_policy(ran), Problems()
    stock = stock_model(policy_class, ran)
    model = keyword_defaults(stock) if stock else {}
    defaults = copy_tree({name: schema() for name, schema in _SECTIONS.items()})
    defaults["policy"] = copy_tree(policy_class.Config.model_construct()) | {"model": copy_tree(model)}

    def is_asked(key: Key) -> bool:
        value = lookup(ran, key, None)
        is_default = value is None or is_same(value, lookup(defaults, key))
        return not is_default and is_meant_for_us(cfg, key) and is_new(key)

    for switch in (*_SWITCHES, *([_HARD_COPIES] if "double" in ran["policy"]["learn"] else [])):
        where = key_of(switch.key)
        if switch.section == _MODEL and not stock:
            continue
        if (value := lookup(ran, where, lookup(defaults, where))) is ABSENT or switch.is_on(value):
            continue
        for key in filter(is_asked, (key_of(f"{switch.section}.{name}") for name in switch.names)):
            if not (is_overridden if is_overridden(cfg, key) else is_chosen)(cfg, where):
                problems.add(
                    f"{dotted(key)} does nothing unless {switch.key} is {switch.needed}. Set that, or leave it out."
                )
    widths = key_of(f"{_MODEL}.encoder_hidden_size_list")
    has_own_encoder = stock and lookup(ran, key_of(f"{_MODEL}.encoder"), None) is not None
    if has_own_encoder and lookup(ran, widths, None) and is_asked(widths) and is_overridden(cfg, widths):
        problems.add(
            f"{dotted(widths)} does nothing, as {_MODEL}.encoder takes the place of those layers. Leave it out, and "
            f"set {_MODEL}.encoder_kwargs or the sizes of the heads."
        )
    for key, reason in _never_read(ran, policy_class, collects, stock is not None):
        if is_asked(key) and (is_overridden(cfg, key) or not is_spelt_out(cfg)):
            problems.add(f"{dotted(key)} does nothing, as {reason}. Leave it out.")
    problems.raise_any()


def _never_read(
    ran: Mapping[str, Any], policy_class: PolicyClass, collects: bool, has_stock_model: bool
) -> Iterator[tuple[Key, str]]:
    name = ran["policy"]["type"]
    if not (isinstance(policy_class, type) and is_stock(policy_class)):  # A user's own algorithm may read any key.
        return
    if policy_class.data_spec.offline and not collects:
        for key in keys_in(ran["policy"]["collect"], ("policy", "collect")):
            yield key, f"{name} collects nothing"
    if "reward" not in policy_class.data_spec.columns:
        yield ("policy", "reward_norm"), f"{name} learns from no rewards"
    actions = lookup(ran, key_of(f"{_MODEL}.action_space"), None)
    if has_stock_model and actions in ("discrete", "regression"):
        for each in ("sigma_type", "bound_type"):
            yield key_of(f"{_MODEL}.{each}"), "this actor has no Gaussian"
