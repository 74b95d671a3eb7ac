"""The checks of a config that need no env, no data and no network."""

from collections.abc import Iterator, Sequence
from typing import Any

from ding_like.config.checks.env import check_env
from ding_like.config.checks.keywords import keyword_parameters
from ding_like.config.checks.model import drop_replaced_keys
from ding_like.config.checks.policy import check_policy, stock_model, translate
from ding_like.config.checks.section import validate_section
from ding_like.config.choices import Choices, keys_in
from ding_like.config.classes import Resolve, class_defaults, find_env, find_model, find_policy
from ding_like.config.defaults import add_defaults, algorithm_defaults, builds_like
from ding_like.config.di_engine import offline as di_engine_offline
from ding_like.config.di_engine.create_config import gather_types
from ding_like.config.di_engine.env_families import translate_atari, translate_env
from ding_like.config.files.overrides import open_schedules, parse_overrides
from ding_like.config.files.saving import refuse_markers
from ding_like.config.files.sources import Given
from ding_like.config.keys import SchemaKeys
from ding_like.config.kinds import RunKind
from ding_like.config.own_keys import with_own_keys
from ding_like.config.problems import Problems
from ding_like.config.schema import PolicyConfig, RndConfig, Schedule, Section
from ding_like.config.tree import Key, copy_tree, dotted, lookup, merge, put, take
from ding_like.config.versions import check_version, version_of
from ding_like.utils.registry import MODEL_REGISTRY


def preview_of(given: Given, overrides: Sequence[str], problems: Problems) -> dict[str, Any]:
    """Return a first reading. The classes that it names decide which keys there are, and so how the rest is read."""
    check_version(given.main.get("version"))
    preview: dict[str, Any] = merge(given.main, _read_overrides(overrides, SchemaKeys(), problems))
    refuse_markers(preview)
    return preview


class Draft:
    """A config that lacks what only its env or data can tell. A class or a section that is at fault is None."""

    policy_class: Any = None
    model_class: Any = None
    env_class: Any = None
    has_classes = False
    """Whether the policy and the model were both found. A policy may have no model class."""
    has_stock_model = False
    dropped: list[str]
    """DI-engine's keys that do nothing here."""
    env_notice: str | None = None
    """Says so if the env is not quite the one that the config names."""

    def __init__(
        self,
        kind: type[RunKind],
        given: Given,
        preview: dict[str, Any],
        overrides: Sequence[str],
        problems: Problems,
        resolve: Resolve,
    ) -> None:
        """Translate `given` in place, lay the overrides over it and validate each section, adding to `problems`."""
        self.is_di_engines = di_engine_offline.is_their_form(preview, given.create)
        self._find_classes(given.main, preview, problems, resolve)
        self._schema = self.policy_class.Config if self.policy_class else PolicyConfig
        self.keys = SchemaKeys(self._schema, keyword_parameters(self.model_class)[0], kind.Config)
        self._env_defaults = class_defaults(self.env_class)
        self._version = version_of(given, preview, self.is_di_engines)
        self._defaults = {} if self._version == 1 else self._algorithm_defaults(resolve)
        self.tree = self._merge(given, _read_overrides(overrides, self.keys, problems), problems)
        self._validate(kind, problems)

    @property
    def for_discrete_actions(self) -> str | None:
        """The algorithm that takes this one's place if the actions are discrete."""
        return self.policy_class and self.policy_class.for_discrete_actions

    def _find_classes(
        self, base: dict[str, Any], preview: dict[str, Any], problems: Problems, resolve: Resolve
    ) -> None:
        with problems.gather():
            self.policy_class = find_policy(preview, resolve)
            if implied := di_engine_offline.implied_model(preview, self.policy_class, self.is_di_engines):
                put(base, di_engine_offline.MODEL_TYPE, implied)
                put(preview, di_engine_offline.MODEL_TYPE, implied)
            stock = stock_model(self.policy_class, preview, resolve)
            self.model_class = stock or find_model(preview, resolve)
            self.has_classes, self.has_stock_model = True, bool(implied or stock)
            drop_replaced_keys(base, self.policy_class, self.model_class, resolve)
        with problems.gather():
            self.env_class = find_env(preview, resolve)

    def _algorithm_defaults(self, resolve: Resolve) -> dict[str, Any]:
        if self.policy_class is None:
            return {}
        name = self.policy_class.default_model
        is_stock = (
            self.has_classes and name is not None and builds_like(self.model_class, resolve(MODEL_REGISTRY, name))
        )
        return algorithm_defaults(self.policy_class, is_stock)

    def _merge(self, given: Given, overrides: dict[str, Any], problems: Problems) -> dict[str, Any]:
        """Return the algorithm's defaults, the env's, the source and the overrides as one tree, in our spelling."""
        policy_class, base, defaults = self.policy_class, given.main, {"env": copy_tree(self._env_defaults)}
        # A user's own class may read any key of its section.
        keep = [] if self.has_stock_model else ["policy.model"]
        keep += ["env"] if self.env_class and not self.env_class.__module__.startswith("dizoo.") else []
        gather_types(defaults, {}, problems)
        # Without the algorithm's schema there is no telling which of the policy's keys are DI-engine's.
        noted = problems if policy_class else Problems()
        if lookup(overrides, di_engine_offline.DATA_TYPE, None):
            take(base, di_engine_offline.DATA_TYPE)
        layers = (defaults, base, overrides)
        self.dropped = [name for layer in layers for name in translate(layer, policy_class, self.keys, noted, keep)]
        before = given.choices or Choices({}, set(keys_in(base)), is_di_engines=self.is_di_engines)
        self.choices = Choices({}, before.written, before.overridden | set(keys_in(overrides)), before.is_di_engines)
        with problems.gather():
            stock = {"policy": copy_tree(self._schema.model_construct()), "reward_model": copy_tree(RndConfig())}
            open_schedules(base, overrides, merge(stock, self._defaults), self.keys.schedules)
        tree: dict[str, Any] = merge(defaults, merge(base, overrides)) | {"version": self._version}
        with problems.gather():
            dropped, self.env_notice = translate_env(tree, self.keys, problems)
            self.dropped += dropped
            if "env" not in keep:
                translate_atari(tree)
        if isinstance(tree.get("env"), dict):
            tree["env"] = with_own_keys(tree["env"], self.env_class, is_old=self._version == 1)
        add_defaults(tree, self._defaults)
        if self.is_di_engines and policy_class:
            with problems.gather():
                di_engine_offline.add_defaults(tree, policy_class, self.has_stock_model)
        return tree

    def _validate(self, kind: type[RunKind], problems: Problems) -> None:
        tree, keys = self.tree, self.keys
        if self.policy_class:
            kind.check(tree, self.policy_class, problems)
        top = {name: value for name, value in tree.items() if name not in ("env", "policy")}
        self.run = validate_section(kind.Config, top, (), keys, problems)
        self.env = check_env({} if tree.get("env") is None else tree["env"], self._env_defaults, keys, problems)
        self.policy = check_policy(self._schema, tree, keys, problems) if self.policy_class else None
        self.model = lookup(tree, ("policy", "model"), None) if self.policy is None else self.policy.model
        if top.get(kind.budget) is None:
            for key in (*_open_ended_schedules(self.policy, ("policy",)), *_open_ended_schedules(self.run, ())):
                problems.add(f"{dotted(key)} is a schedule with no length. Set {dotted(key)}.decay, or {kind.budget}.")
        if top.get("reward_model") is not None and lookup(tree, ("policy", "other", "her"), None) is not None:
            problems.add(
                "The config has both reward_model and policy.other.her, which do not combine. Set one to null."
            )


def _read_overrides(overrides: Sequence[str], keys: SchemaKeys, problems: Problems) -> dict[str, Any]:
    layer = parse_overrides(overrides, keys.text)
    gather_types(layer, {}, problems)
    return layer


def _open_ended_schedules(section: object, where: Key) -> Iterator[Key]:
    if isinstance(section, Schedule) and section.decay is None:
        yield where
    for name, value in section if isinstance(section, Section) else ():
        yield from _open_ended_schedules(value, (*where, name))
