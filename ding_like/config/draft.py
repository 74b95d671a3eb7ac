"""The checks of a config that need no env, no data and no network."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ding_like.config.checks.env import check_env, class_defaults
from ding_like.config.checks.keywords import keyword_parameters
from ding_like.config.checks.model import drop_replaced_keys
from ding_like.config.checks.policy import check_policy, stock_model, translate
from ding_like.config.checks.section import validate_section
from ding_like.config.choices import Choices, keys_in
from ding_like.config.classes import Resolve, find_env, find_model, find_policy
from ding_like.config.di_engine import offline as di_engine_offline
from ding_like.config.di_engine.create_config import gather_types
from ding_like.config.files.overrides import open_schedules, parse_overrides
from ding_like.config.files.saving import refuse_markers
from ding_like.config.files.sources import Given
from ding_like.config.keys import SchemaKeys
from ding_like.config.kinds import RunKind
from ding_like.config.problems import Problems
from ding_like.config.schema import FORMAT_VERSION, BaseRunConfig, PolicyConfig, RndConfig, Schedule, Section
from ding_like.config.tree import Key, copy_tree, dotted, lookup, merge, put, take
from ding_like.utils.errors import ConfigError


@dataclass(frozen=True)
class Draft:
    """A config that lacks what only its env or data can tell. A class or a section that is at fault is None."""

    tree: dict[str, Any]
    """The settings as given: in our spelling, and with the overrides."""
    keys: SchemaKeys
    run: BaseRunConfig | None
    env: dict[str, Any] | None
    policy: PolicyConfig | None
    model: Any
    policy_class: Any
    model_class: Any
    env_class: Any
    has_classes: bool
    """Whether the policy and the model were both found. A policy may have no model class."""
    is_stock: bool
    """Whether the model is the algorithm's own."""
    is_theirs: bool
    """Whether the config has DI-engine's form."""
    dropped: list[str]
    """DI-engine's keys that do nothing here."""
    choices: Choices

    @property
    def for_discrete_actions(self) -> str | None:
        """The algorithm that takes this one's place if the actions are discrete."""
        return getattr(self.policy_class, "for_discrete_actions", None)


def preview_of(given: Given, overrides: Sequence[str], problems: Problems) -> dict[str, Any]:
    """Return a first reading. The classes that it names decide which keys there are, and so how the rest is read."""
    _check_version(given.main.get("version"))
    preview: dict[str, Any] = merge(given.main, _read_overrides(overrides, SchemaKeys(), problems))
    refuse_markers(preview)
    return preview


def draft_of(
    kind: type[RunKind],
    given: Given,
    preview: dict[str, Any],
    overrides: Sequence[str],
    problems: Problems,
    resolve: Resolve,
) -> Draft:
    """Translate `given` in place, lay the overrides over it and validate each section, adding to `problems`."""
    base = given.main
    is_theirs = di_engine_offline.is_their_form(preview, given.create)
    policy_class = model_class = env_class = implied = None
    has_classes = False
    with problems.gather():
        policy_class = find_policy(preview, resolve)
        if implied := di_engine_offline.implied_model(preview, policy_class, is_theirs):
            put(base, di_engine_offline.MODEL_TYPE, implied)
            put(preview, di_engine_offline.MODEL_TYPE, implied)
        model_class = stock_model(policy_class, preview, resolve) or find_model(preview, resolve)
        has_classes = True
    if has_classes:
        drop_replaced_keys(base, policy_class, model_class, resolve)
    with problems.gather():
        env_class = find_env(preview, resolve)
    schema = policy_class.Config if policy_class else PolicyConfig
    keys = SchemaKeys(schema, keyword_parameters(model_class)[0], kind.Config)

    # A user's own class may read any key of its section.
    is_stock = has_classes and bool(implied or stock_model(policy_class, preview, resolve))
    keep = [] if is_stock else ["policy.model"]
    keep += ["env"] if env_class and not env_class.__module__.startswith("dizoo.") else []
    declared = class_defaults(env_class)
    defaults, layer = {"env": copy_tree(declared)}, _read_overrides(overrides, keys, problems)
    gather_types(defaults, {}, problems)
    # Without the algorithm's schema there is no telling which of the policy's keys are DI-engine's.
    noted = problems if policy_class else Problems()
    if lookup(layer, di_engine_offline.DATA_TYPE, None):
        take(base, di_engine_offline.DATA_TYPE)
    dropped = [name for part in (defaults, base, layer) for name in translate(part, policy_class, keys, noted, keep)]
    before = given.choices or Choices({}, set(keys_in(base)), is_di_engines=bool(given.create) or is_theirs)
    with problems.gather():
        stock = {"policy": copy_tree(schema.model_construct()), "reward_model": copy_tree(RndConfig())}
        open_schedules(base, layer, stock, keys.schedules)
    tree = merge(defaults, merge(base, layer))
    if is_theirs and policy_class:
        with problems.gather():
            di_engine_offline.add_defaults(tree, policy_class, is_stock)

    if policy_class:
        kind.check(tree, policy_class, problems)
    top = {name: value for name, value in tree.items() if name not in ("env", "policy")}
    run = validate_section(kind.Config, top, (), keys, problems)
    env = check_env({} if tree.get("env") is None else tree["env"], declared, keys, problems)
    policy = check_policy(schema, tree, keys, problems) if policy_class else None
    if top.get(kind.budget) is None:
        for key in (*_open_ended_schedules(policy, ("policy",)), *_open_ended_schedules(run, ())):
            problems.add(f"{dotted(key)} is a schedule with no length. Set {dotted(key)}.decay, or {kind.budget}.")
    if top.get("reward_model") is not None and lookup(tree, ("policy", "other", "her"), None) is not None:
        problems.add("The config has both reward_model and policy.other.her, which do not combine. Set one to null.")
    return Draft(
        tree=tree,
        keys=keys,
        run=run,
        env=env,
        policy=policy,
        model=lookup(tree, ("policy", "model"), None) if policy is None else policy.model,
        policy_class=policy_class,
        model_class=model_class,
        env_class=env_class,
        has_classes=has_classes,
        is_stock=is_stock,
        is_theirs=is_theirs,
        dropped=dropped,
        choices=Choices({}, before.written, before.overridden | set(keys_in(layer)), before.is_di_engines),
    )


def _check_version(version: object) -> None:
    if isinstance(version, int | float) and version > FORMAT_VERSION:
        raise ConfigError(
            f"The config has format version {version}; this release reads up to {FORMAT_VERSION}. Upgrade ding_like."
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
