"""`init_from`, in the config: taking over the settings that another run's networks depend on."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np

from ding_like.config.checks.keywords import keyword_parameters
from ding_like.config.choices import choices_of, fill_in, is_chosen, is_edited, is_overridden, is_same, is_spelt_out
from ding_like.config.di_engine.offline import implied_model
from ding_like.config.files.activations import with_activations
from ding_like.config.files.saving import inline, to_plain
from ding_like.config.kinds.offline import names_an_env
from ding_like.config.run_folder.finding import checkpoint_in, run_config
from ding_like.config.run_folder.folder import start_if_never_begun
from ding_like.config.tree import ABSENT, CompleteConfig, Key, copy_tree, dotted, key_of, lookup
from ding_like.paths import anchored
from ding_like.policy import Policy
from ding_like.policy.checkpoint import read_checkpoint
from ding_like.policy.encoder_setting import with_named_encoder, with_trusted_encoder
from ding_like.spaces import ActionSpec, action_spec, space_from_dict, true_bounds
from ding_like.utils.errors import CheckpointError, ConfigError, MissingCodeError
from ding_like.utils.registry import MODEL_REGISTRY, POLICY_REGISTRY
from ding_like.utils.router import router

_CONTINUED_BY = {
    **dict.fromkeys(("bc", "cql", "dmil", "h2o", "iql"), "sac"),
    **dict.fromkeys(("doge", "td3_bc"), "td3"),
    "discrete_bc": "discrete_sac",
    "discrete_cql": "dqn",
}
_MODEL, _OBS_NORM, _NSTEP = key_of("policy.model"), key_of("policy.obs_norm"), key_of("policy.nstep")
# These define the return that a critic has learned to predict.
_VALUE_SETTINGS = [
    key_of(f"policy.{name}")
    for name in (
        *("discount_factor", "nstep", "reward_norm"),
        *("learn.ignore_done", "learn.value_norm", "learn.value_rescale", "learn.action_units"),
    )
]
_TEMPERATURE = [key_of(f"policy.learn.{name}") for name in ("alpha", "auto_alpha", "target_entropy")]
_OWN_ACTIONS = key_of("policy.transition_with_policy_data")
_EXPLORING = (key_of("policy.other.eps"), key_of("policy.collect.noise_sigma"))
_BOUNDS = (key_of("data.action_low"), key_of("data.action_high"))
SUPPORT = ("v_min", "v_max")


class Source:
    """The checkpoint that `cfg.init_from` names."""

    def __init__(self, cfg: CompleteConfig) -> None:
        self.path = checkpoint_in(anchored(cfg.init_from))
        self.content = read_checkpoint(self.path)
        self.model = copy_tree(self.content["policy"]["model"], keep_tuples=False)
        self.lacks_encoder = False
        if (trusted := cfg.policy.model).get("encoder") is None and self.model.get("encoder") is not None:
            trusted = lookup(run_config(anchored(cfg.init_from)), _MODEL, {})
        try:
            self.model = with_trusted_encoder(self.model, trusted)
        except MissingCodeError:  # The script may yet give the whole model.
            self.model["type"], self.lacks_encoder = None, True
        spaces = self.content["spaces"]
        self.actions = action_spec(true_bounds(space_from_dict(spaces["action"]))) if spaces else None

    def refuse(self, reason: str) -> NoReturn:
        raise CheckpointError(f"Cannot start from {self.path}: {reason}")


def same_actions(one: ActionSpec, other: ActionSpec) -> bool:
    """Whether each of a policy's actions reaches both envs as the same one."""
    with np.errstate(over="ignore"):  # One side may have held its bounds as float32.
        ends = [np.stack([side.low, side.high]).astype(np.float32) for side in (one, other)]
    return one.kind == other.kind and np.array_equal(ends[0], ends[1])


def adopt_warm_start(cfg: CompleteConfig) -> None:
    """Write into `cfg` what goes with the networks of `cfg.init_from`. A second call does nothing.

    A resumed run takes it from its own config, as the checkpoint may since have changed or gone.
    """
    choices = choices_of(cfg)
    if cfg.runtime.resume and not cfg.get("init_from"):  # The command that continues a run need not repeat it.
        with suppress(ConfigError):  # A script resumes also if its saved config is too large to load.
            if began_from := run_config(anchored(cfg.exp_name)).get("init_from"):
                cfg["init_from"] = began_from
    if choices.warm_start == cfg.get("init_from"):
        return
    for key, before in choices.taken.items():  # A script may use one config for several runs.
        if not is_edited(cfg, key):
            fill_in(cfg, key, before)
    choices.warm_start, choices.taken = None, {}
    if not cfg.get("init_from"):
        return
    if not router.is_worker:
        start_if_never_begun(cfg)
    wanted = _taken_from_own_run(cfg) if cfg.runtime.resume else _taken_from(Source(cfg), cfg)
    if _MODEL in wanted:
        if cfg.runtime.resume:  # The script's own encoder may be one that no file holds.
            wanted[_MODEL] = with_trusted_encoder(wanted[_MODEL], wanted[_MODEL] | cfg.policy.model)
        wanted[_MODEL] = with_named_encoder(wanted[_MODEL], choices.spaces)
    changes = {key: value for key, value in wanted.items() if not is_same(to_plain(lookup(cfg, key)), to_plain(value))}
    choices.warm_start, choices.taken = cfg.init_from, {key: copy_tree(lookup(cfg, key, None)) for key in changes}
    for key, value in changes.items():
        fill_in(cfg, key, with_activations(value) if key == _MODEL else value)
    if changes and not cfg.runtime.resume:
        texts = ["its model" if key == _MODEL else f"{dotted(key)}={inline(value)}" for key, value in changes.items()]
        logging.getLogger("ding_like").warning(
            "To match init_from=%s, this run uses %s.", cfg.init_from, ", ".join(texts)
        )


def _is_explicit(cfg: CompleteConfig, key: Key) -> bool:
    """Whether the user set `key` for this warm start: in an override, or in the file that names `init_from`.

    A saved config spells out every key, and one of DI-engine's was written for a start from nothing.
    """
    is_for_this = not (is_overridden(cfg, ("init_from",)) or choices_of(cfg).is_di_engines or is_spelt_out(cfg))
    return is_overridden(cfg, key) or (is_for_this and is_chosen(cfg, key))


def _is_left_to_us(cfg: CompleteConfig, key: Key, saved: Mapping[str, Any]) -> bool:
    """Whether the config has `key`, and leaves it to us. A file may well be the one that the saved run began with."""
    if (value := lookup(cfg, key)) is ABSENT or _is_explicit(cfg, key):
        return False
    return not is_chosen(cfg, key) or is_same(copy_tree(value), lookup(saved, key))


def _companions_sizes(cfg: CompleteConfig) -> list[Key]:
    return [("policy", name) for name in cfg.policy if name.endswith("_hidden_size_list")]


def _taken_from_own_run(cfg: CompleteConfig) -> dict[Key, Any]:
    saved = run_config(anchored(cfg.exp_name))
    if not saved.get("init_from") or lookup(saved, ("policy", "type")) != cfg.policy.type:
        return {}
    exploring = [(*key, "start") for key in _EXPLORING]
    keys = [*_VALUE_SETTINGS, *_TEMPERATURE, _OWN_ACTIONS, *exploring, *_BOUNDS]
    keys = [key for key in keys if not _is_explicit(cfg, key)] + [_OBS_NORM, *_companions_sizes(cfg)]
    if _stock_model(cfg) and "type" not in saved["policy"]["model"]:
        keys.append(_MODEL)
    return {key: lookup(saved, key) for key in keys if ABSENT not in (lookup(saved, key), lookup(cfg, key))}


def _taken_from(source: Source, cfg: CompleteConfig) -> dict[Key, Any]:
    saved = {"policy": copy_tree(source.content["policy"], keep_tuples=False)}
    if _is_explicit(cfg, _OBS_NORM) and cfg.policy.obs_norm != lookup(saved, _OBS_NORM):
        source.refuse(f"its networks need policy.obs_norm={inline(lookup(saved, _OBS_NORM))}. Leave that key out.")
    keys = [] if source.model.get("critic_num") == 0 else list(_VALUE_SETTINGS)  # Imitation has no critics.
    if keys and "auto_alpha" in saved["policy"]["learn"]:  # Elsewhere, `alpha` is no temperature.
        keys += _TEMPERATURE if "auto_alpha" in cfg.policy.learn else []
    if lookup(cfg, ("policy", "other", "her"), None) is not None:  # It takes single steps.
        keys = [key for key in keys if key != _NSTEP]
    keys = [key for key in keys if _is_left_to_us(cfg, key, saved)] + [_OBS_NORM, *_companions_sizes(cfg)]
    wanted = {key: lookup(saved, key) for key in keys if lookup(saved, key) is not ABSENT}

    if _is_left_to_us(cfg, _OWN_ACTIONS, saved):
        wanted[_OWN_ACTIONS] = True
    for key in _EXPLORING:
        if _is_left_to_us(cfg, (*key, "start"), saved):
            wanted[(*key, "start")] = min(lookup(cfg, key).start, lookup(cfg, key).end)

    bounds, actions = _actions_here(source, cfg)
    for name in ("obs_shape", "action_shape"):
        if name in cfg.policy.model and not is_same(ours := cfg.policy.model[name], source.model.get(name, ours)):
            source.refuse(f"its {name} is {source.model[name]}, not {ours}. Use the env that its data is from.")
    if _stock_model(cfg) and ":" not in (source.model["type"] or ":"):  # A user's own is built as it always is.
        section = _model_section(source, cfg, actions)
        parameters = keyword_parameters(MODEL_REGISTRY.resolve(source.model["type"]))[0]
        defaults = {name: each.default for name, each in parameters.items()}
        if not is_same(to_plain(defaults | section), to_plain(defaults | cfg.policy.model)):
            wanted[_MODEL] = section
    return wanted | bounds


def _stock_model(cfg: CompleteConfig) -> str | None:
    """Return the name of the algorithm's own model, unless the config asks for another."""
    kind = POLICY_REGISTRY.resolve(cfg.policy.type)
    default = kind.default_model if issubclass(kind, Policy) else None
    return default if (cfg.policy.model.get("type") or implied_model(cfg, kind) or default) == default else None


def _actions_here(source: Source, cfg: CompleteConfig) -> tuple[dict[Key, Any], ActionSpec | None]:
    """Return the settings that widen a log's bounds to the saved ones, and the new run's actions if known."""
    if not (spaces := choices_of(cfg).spaces):
        return {}, None
    ours, theirs = action_spec(true_bounds(spaces[1])), source.actions
    from_data = "data" in cfg and not names_an_env(cfg.env) and not names_an_env(cfg.simulator)
    if theirs is None or theirs.counts or ours.counts or theirs.size != ours.size:
        return {}, ours
    if not from_data or same_actions(ours, theirs) or any(lookup(cfg, key) is not None for key in _BOUNDS):
        return {}, ours
    low, high = np.minimum(ours.low, theirs.low), np.maximum(ours.high, theirs.high)
    ours.low, ours.high = low, high
    return dict(zip(_BOUNDS, (low.tolist(), high.tolist()), strict=True)), ours


def _model_section(source: Source, cfg: CompleteConfig, actions: ActionSpec | None) -> dict[str, Any]:
    theirs, ours = dict(source.model), cfg.policy.model
    kind = theirs.pop("type")
    if kind != _stock_model(cfg) or theirs.get("action_space") != ours.get("action_space"):
        algorithm = source.content["policy"]["type"]
        hint = "qrdqn" if kind == "qrdqn" else _CONTINUED_BY.get(algorithm, algorithm)
        source.refuse(f"the networks of {algorithm} do not fit {cfg.policy.type}. Train {hint}.")
    if theirs.get("critic_num") == 0 or ours.get("critic_num") == 0:
        theirs |= {key: ours.get(key, unset) for key, unset in (("critic_num", None), ("twin_critic", False))}
    theirs |= {key: ours[key] for key in SUPPORT if key in ours and _is_explicit(cfg, (*_MODEL, key))}
    if kind == "continuous_qac" and source.actions is not None:
        # A script's own env is not known yet, and will hardly have the bounds that were guessed from a log.
        was_guessed = bool(source.content.get("origin", {}).get("bounds_guessed"))
        if was_guessed if actions is None else not same_actions(source.actions, actions):
            theirs["learned_range"] = True
    return theirs
