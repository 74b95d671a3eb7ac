"""What a pipeline's parts were built with, as keys of the config."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ding_like.config.checks.keywords import keyword_parameters
from ding_like.config.checks.policy import validate_policy
from ding_like.config.choices import choices_of, differing_keys, is_edited, is_same, keys_in, reading_of
from ding_like.config.defaults import algorithm_defaults
from ding_like.config.files.saving import markers, to_plain
from ding_like.config.own_keys import without_own_keys
from ding_like.config.tree import ABSENT, CompleteConfig, Key, copy_tree, dotted, key_of, lookup, put
from ding_like.data import DequeBuffer
from ding_like.framework import middleware as stock
from ding_like.framework.declarations import Role, name_of
from ding_like.framework.members import held
from ding_like.framework.middleware.collector import RolloutCollector
from ding_like.framework.settings.parts import Parts, offline_fetcher
from ding_like.lazy import if_imported
from ding_like.model.layers import stock_arguments
from ding_like.policy import Policy
from ding_like.policy.encoder_setting import ENCODER_KEYS
from ding_like.reward_model import HerRewardModel, RndRewardModel
from ding_like.utils.encoder_name import EncoderName
from ding_like.utils.errors import ConfigError
from ding_like.utils.registry import MODEL_REGISTRY, POLICY_REGISTRY
from ding_like.utils.router import router

_MODEL, _REPLAY = key_of("policy.model"), key_of("policy.other.replay_buffer")
EVALUATION_KEYS = ("env.n_evaluator_episode", "env.max_eval_episode_steps", "env.stop_value")
_PRIORITY_KEYS = {"alpha": "alpha", "beta": "first_beta", "anneal_step": "anneal_draws"}


def _keys_by_reader() -> dict[tuple[type, ...] | Role, tuple[str, ...]]:
    return {
        Role.EVALUATOR: ("policy.eval", "ope", *EVALUATION_KEYS),
        (RolloutCollector,): (
            "policy.collect.n_sample",
            "policy.collect.n_episode",
            "policy.transition_with_policy_data",
        ),
        (stock.eps_greedy_handler,): ("policy.other.eps",),
        (stock.OffPolicyLearner,): ("policy.learn.update_per_collect",),
        (stock.offpolicy_data_fetcher, offline_fetcher()): (
            *("policy.learn.batch_size", "policy.nstep", "policy.discount_factor", "policy.learn.ignore_done"),
            *("policy.priority", "data.holdout"),
        ),
        (stock.nstep_reward_enhancer,): ("policy.nstep",),
    }


def optional_models() -> dict[Key, tuple[str, type[Any]]]:
    """Return the optional sections, each with the attribute in which middleware keep what it builds, and its class."""
    return {
        ("reward_model",): ("reward_model", RndRewardModel),
        ("league",): ("league", if_imported("ding_like.league.league", "League")),
        key_of("policy.other.her"): ("her", HerRewardModel),
    }


def _battle_collector() -> type:
    return if_imported("ding_like.framework.middleware.battle", "BattleCollector")


class Record:
    """The settings in which a run differs from its config."""

    def __init__(self, cfg: CompleteConfig) -> None:
        self.cfg = cfg
        self.actual: dict[Key, Any] = {}

    def tree(self) -> dict[str, Any]:
        """Return the config as it runs."""
        tree = copy_tree(self.cfg)
        for key, value in self.actual.items():
            put(tree, key, copy_tree(value))
        return tree

    def note(self, key: Key, value: object) -> None:
        """Record what the script has decided in the config's place."""
        if is_same(copy_tree(lookup(self.cfg, key)), value):
            self.actual.pop(key, None)
        else:
            self.actual[key] = value

    def compare(self, where: Key, seen: Sequence[object], reader: str, now: object = ABSENT) -> None:
        """Record the settings under `where` as a part has them, or refuse an edit that came too late for it.

        `seen` has what each part of one kind was built with. One is enough, as a script may vary the config for others.
        """
        now = copy_tree(lookup(self.cfg, where)) if now is ABSENT else now
        for key in differing_keys(now, seen[0], where) if seen else ():
            inner = key[len(where) :]
            if not any(is_same(lookup(now, inner), lookup(each, inner)) for each in seen):
                self.refuse_if_late(key, reader)
                if (value := lookup(seen[0], inner)) is not ABSENT:
                    self.note(key, value)

    def refuse_if_late(self, key: Key, reader: str) -> None:
        if is_edited(self.cfg, key):
            raise ConfigError(
                f"cfg.{dotted(key)} was changed after {reader} was built, which still has the old value. Change it "
                "before that; a schedule varies a rate during the run."
            )
        if any(key[: len(taken)] == taken for taken in choices_of(self.cfg).taken):
            raise ConfigError(
                f"init_from sets {dotted(key)}, but {reader} was built with another value. Set init_from, then call "
                "ding_init(cfg), and build it from cfg after that."
            )


def record_parts(record: Record, parts: Parts) -> None:
    if parts.trained:
        _record_policy(record, parts)
    _record_readers(record, parts)
    if not choices_of(record.cfg).builds_pipeline:
        _record_own_choices(record, parts)


def _record_policy(record: Record, parts: Parts) -> None:
    cfg = record.cfg
    policy = min(parts.trained, key=lambda each: len([*differing_keys(copy_tree(cfg.policy), _settings_of(each))]))
    kind, theirs = type(policy), _settings_of(policy)
    name = POLICY_REGISTRY.name_of(kind)
    if name and cfg.policy.type and POLICY_REGISTRY.resolve(cfg.policy.type) is not kind:
        record.refuse_if_late(("policy", "type"), kind.__name__)
        record.note(("policy",), theirs | {"type": name, "model": copy_tree(policy.model_config), "import_names": []})
    else:
        # An edit may be in DI-engine's spelling, or leave out what the schema fills in.
        settings = validate_policy(kind, cfg.policy) if is_edited(cfg, ("policy",)) else None
        now = _without_names(copy_tree(cfg.policy if settings is None else settings))
        for key in _left_to_middleware(policy, parts):
            if (value := lookup(now, key)) is not ABSENT:
                put(theirs, key, value)
        record.compare(("policy",), [theirs], kind.__name__, now)
        if settings is not None and is_same(now, theirs) and not is_same(now, _settings_of(policy)):
            policy.settings = settings.model_copy(update={"model": policy.settings.model})  # For its checkpoints.
    _record_model(record, policy)


def _settings_of(policy: Policy) -> dict[str, Any]:
    return _without_names(copy_tree(policy.settings, keep_tuples=False))


def _without_names(section: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in section.items() if name not in ("type", "import_names", "model")}


def _left_to_middleware(policy: Policy, parts: Parts) -> Iterator[Key]:
    """Yield the keys under `policy` that the policy itself never reads."""
    names = ["eval", "other", "priority", "random_collect_size", "transition_with_policy_data"]
    names += ["learn.update_per_collect", *([] if policy.data_spec.on_policy else ["learn.batch_size"])]
    names += [] if policy.window else ["nstep"]
    names += [] if parts.of(_battle_collector()) else ["collect.n_sample", "collect.n_episode"]
    return map(key_of, names)


def _record_model(record: Record, policy: Policy) -> None:
    """The arguments of a user's own class are known only if the policy has built it."""
    model, section = policy.model, to_plain(record.cfg.policy.model)
    if (arguments := stock_arguments(model)) is None:
        built = section if policy.model_was_given else to_plain(policy.settings.model)
    else:
        defaults = to_plain({name: each.default for name, each in keyword_parameters(type(model))[0].items()})
        arguments = to_plain(arguments)
        built = {name: value for name, value in arguments.items() if name in section or value != defaults[name]}
        built |= {name: section.get(name, ABSENT) for name, value in built.items() if markers({name: value})}
        name = MODEL_REGISTRY.name_of(type(model))
        if "type" in section or (name != policy.default_model and policy.model_was_given):
            built["type"] = name if policy.model_was_given else section["type"]
    built = copy_tree({name: value for name, value in built.items() if value is not ABSENT}, keep_tuples=False)
    names_it = False
    if isinstance(encoder := policy.model_config.get("encoder"), EncoderName) and not policy.model_was_given:
        # The policy names an object that the script has put into the config after loading it.
        names_it = policy.settings.model["encoder"] is record.cfg.policy.model.get("encoder")
        names_it = names_it and section["encoder"] != encoder
        built.pop("encoder_kwargs", None)
        built |= {name: policy.model_config[name] for name in ENCODER_KEYS if name in policy.model_config}
    if differing := list(differing_keys(section, to_plain(built), _MODEL)):
        for key in differing:
            if not (names_it and key[2] in ENCODER_KEYS):
                record.refuse_if_late(key, type(model).__name__)
        record.actual[_MODEL] = built
    if arguments is not None and record.cfg.version > 1:
        # Loading the saved config would fill in any of the algorithm's defaults that it leaves out.
        filled = lookup(algorithm_defaults(type(policy)), _MODEL, ())
        if unstated := {name: arguments[name] for name in filled if name in arguments and name not in built}:
            record.actual[_MODEL] = built | copy_tree(unstated, keep_tuples=False)


def _record_readers(record: Record, parts: Parts) -> None:
    for kind, names in _keys_by_reader().items():
        readers = parts.in_role(kind) if isinstance(kind, Role) else parts.of(*kind)
        _compare_readings(record, readers, names)
    read = [f"data.{name}" for name in record.cfg.get("data", ()) if name != "holdout"]
    _compare_readings(record, [each.dataset for each in parts.of(offline_fetcher())], read)
    for member in parts.members:  # One run has one seed.
        _compare_readings(record, [member] if is_edited(record.cfg, ("seed",)) else [], ["seed"])
    _compare_readings(record, parts.members, ["runtime.executor"])
    for key, (attribute, model_class) in optional_models().items():
        seen = [copy_tree(each.settings) for each in held(parts.members, attribute, model_class)]
        if seen and lookup(record.cfg, key, None) is None:
            record.note(key, seen[0])
        else:
            record.compare(key, seen, model_class.__name__)


def _compare_readings(record: Record, readers: Iterable[Any], names: Iterable[str]) -> None:
    readings = [(member, reading) for member in readers if (reading := reading_of(member))]
    for key in map(key_of, names if readings else ()):
        if lookup(record.cfg, key) is not ABSENT:
            record.compare(key, [lookup(reading.settings, key) for _, reading in readings], name_of(readings[0][0]))


def _record_own_choices(record: Record, parts: Parts) -> None:
    """Record what a script gives its parts as arguments."""
    cfg = record.cfg
    if "random_collect_size" in cfg.policy and (collectors := parts.of(RolloutCollector, _battle_collector())):
        record.note(key_of("policy.random_collect_size"), max(each.warm_up for each in collectors))
    pushed = parts.of(stock.data_pusher)
    if pushed and lookup(cfg, _REPLAY) is not ABSENT and parts.of(stock.offpolicy_data_fetcher):
        _record_buffer(record, pushed[0].buffer)
    trainers = [member for member in parts.pipeline if isinstance(member, stock.trainer)]
    if trainers and "update_per_collect" in cfg.policy.learn and not parts.of(stock.OffPolicyLearner):
        updates = sum(each.policy is trainers[0].policy for each in trainers)
        record.note(key_of("policy.learn.update_per_collect"), updates)
    if parts.of(stock.eps_greedy_masker) and "eps" in cfg.policy.get("other", {}):
        for end in ("start", "end"):
            record.note(key_of(f"policy.other.eps.{end}"), 0.0)
    if router.is_active:  # A script may give each process only its own role's middleware.
        return
    if parts.trained and not parts.in_role(Role.EVALUATOR):
        record.note(key_of("env.n_evaluator_episode"), 0)
    if "ope" in cfg and cfg.ope.method != "auto":
        methods = [name for name in ("fqe", "model_based", "holdout") if parts.of(getattr(stock, f"{name}_evaluator"))]
        methods += ["env"] if parts.of(stock.interaction_evaluator) else []
        if cfg.ope.method not in methods:
            record.note(("ope", "method"), next(iter(methods), "none"))


def _record_buffer(record: Record, buffer: DequeBuffer) -> None:
    policy = record.cfg.policy
    if buffer.size >= policy.learn.batch_size:  # Else it is one of several that share a batch.
        record.note((*_REPLAY, "replay_buffer_size"), buffer.size)
    if buffer.prioritised and "priority" in policy and lookup(policy, ("other", "her"), None) is None:
        record.note(("policy", "priority"), True)
        for name, attribute in _PRIORITY_KEYS.items():
            record.note((*_REPLAY, name), getattr(buffer.priorities, attribute))
        if not buffer.weighted:
            record.note(("policy", "priority_IS_weight"), False)


def record_budget(record: Record, key: Key, limit: float | None, span: int | None) -> None:
    """Record the limit that ends the run. `span` is the one that its schedules without a length were given."""
    whole = None if limit is None or limit == math.inf else max(1, math.ceil(limit))
    record.note(key, whole)
    if span is not None and span != whole:
        for each in schedules_in(record.cfg):
            if lookup(record.cfg, each)["decay"] is None:
                record.note((*each, "decay"), span)


def schedules_in(cfg: CompleteConfig) -> list[Key]:
    """Return the key of each curve from a `start` to an `end`."""
    sections: Mapping[str, Any] = {name: cfg.get(name) for name in ("policy", "reward_model")}
    sections = {**sections, "env": {"schedule": without_own_keys(cfg.env).get("schedule")}}
    keys = (each[:-1] for each in keys_in(sections) if each[-1] == "decay")
    return [key for key in keys if lookup(sections, (*key, "start"), None) is not None]
