"""Settings that nothing in a script's pipeline would act on."""

import logging
import math
from collections.abc import Callable, Iterator
from typing import Any

from ding_like.config.choices import is_chosen, is_edited, is_meant_for_us, is_overridden, reading_of
from ding_like.config.own_keys import without_own_keys
from ding_like.config.schema.runtime import RuntimeConfig
from ding_like.config.tree import CompleteConfig, Key, dotted, key_of, lookup
from ding_like.framework import middleware as stock
from ding_like.framework.context import Context
from ding_like.framework.declarations import Role
from ding_like.framework.members import held
from ding_like.framework.middleware.collector import RolloutCollector
from ding_like.framework.settings.parts import Parts, comes_from, offline_fetcher
from ding_like.framework.settings.record import Record, optional_models, record_budget
from ding_like.utils.errors import ConfigError
from ding_like.utils.registry import import_object
from ding_like.utils.router import router

logger = logging.getLogger("ding_like")
_EPOCHS, _WARM_UP = key_of("policy.learn.train_epoch"), key_of("policy.random_collect_size")


class config_budget(stock.termination_checker):
    """The limits that the user gave a script's config, and the script gave no `termination_checker`."""

    def on_finish(self, ctx: Context) -> None:
        if (counter := str(ctx.stop_reason).removeprefix("max_")) in self.limits:
            logger.warning("The run ends at its config's budget of %s, %d.", counter, self.limits[counter])


def missing_budget(record: Record, parts: Parts) -> list[config_budget]:
    """Record the limits that end the run, and return the middleware for those that the script has left out."""
    cfg, checkers, missing = record.cfg, parts.of(stock.termination_checker), {}
    offline = parts.trained[0].data_spec.offline
    for counter in ("env_step", "train_iter"):
        key, asked = (f"max_{counter}",), cfg.get(f"max_{counter}")
        limit = min((each.limits[counter] for each in checkers if counter in each.limits), default=None)
        if asked and ((limit is None and is_chosen(cfg, key)) or (is_overridden(cfg, key) and asked < (limit or 0))):
            limit = missing[key[0]] = asked
        elif is_edited(cfg, key) and limit != asked:
            record.refuse_if_late(key, "termination_checker")
        readings = filter(None, map(reading_of, parts.members))
        span = next((each.settings.get(key[0]) for each in readings), asked)
        record_budget(record, key, limit, span if offline == (counter == "train_iter") else None)
    if epochs := lookup(cfg, _EPOCHS, None):
        if is_meant_for_us(cfg, _EPOCHS) and (fetchers := parts.of(offline_fetcher())):
            updates = math.ceil(epochs * len(fetchers[0].rows) / fetchers[0].batch_size)
            if all(updates < each.limits.get("train_iter", math.inf) for each in checkers):
                missing["max_train_iter"] = min(updates, missing.get("max_train_iter", updates))
        else:
            record.note(_EPOCHS, None)
    return [config_budget(**missing)] if missing else []


def pass_on_warm_up(cfg: CompleteConfig, parts: Parts) -> None:
    """Give the user's `random_collect_size` to the collectors, if the script has said nothing of a warm-up."""
    collectors = parts.of(RolloutCollector)
    if lookup(cfg, _WARM_UP, 0) and is_meant_for_us(cfg, _WARM_UP) and not any(c.has_own_warm_up for c in collectors):
        for collector in collectors:
            collector.warm_up = cfg.policy.random_collect_size


def refuse_unused(record: Record, parts: Parts, has_folder: bool, is_new: Callable[[Key], bool]) -> None:
    """Refuse what the user has asked for and the pipeline lacks. What others have filled in is recorded as off."""
    for key, off, hint in _unused(record.cfg, parts, has_folder):
        if parts.trained and is_meant_for_us(record.cfg, key) and is_new(key):
            raise ConfigError(f"{dotted(key)} is set, but this script ignores it. {hint}, or leave the key out.")
        record.note(key, off)


def _unused(cfg: CompleteConfig, parts: Parts, has_folder: bool) -> Iterator[tuple[Key, Any, str]]:
    paths = [entry["use"] for entry in cfg.middleware]
    if absent := [path for path in paths if not _is_used(path, parts.members)]:
        present = [entry for entry in cfg.middleware if entry["use"] not in absent]
        yield ("middleware",), present, f"Only `ding-like train` builds that list: give {absent[0]} to task.use"
    for key, (attribute, model_class) in optional_models().items():
        is_held = any(each is not None for each in held(parts.members, attribute, object))
        # A function of the user's may call a model that was built from the section.
        if (section := lookup(cfg, key, None)) is not None and not is_held and not vars(section).get("_was_read"):
            yield key, None, f"Give its middleware a {model_class.__name__}"
    if cfg.policy.collect.n_episode and parts.of(stock.StepCollector) and not parts.of(stock.EpisodeCollector):
        yield key_of("policy.collect.n_episode"), None, "Collect with EpisodeCollector"
    has_schedule = without_own_keys(cfg.env).get("schedule")
    if has_schedule and parts.in_role(Role.COLLECTOR) and not parts.of(stock.env_scheduler):
        yield ("env", "schedule"), {}, "Put env_scheduler(cfg, collector_env) before the collector"
    defaults = RuntimeConfig()
    for name in () if has_folder else ("profile", "snapshot_seconds"):
        if cfg.runtime[name] != getattr(defaults, name):
            yield ("runtime", name), getattr(defaults, name), "Call ding_init(cfg) first"
    for name in () if router.is_active else ("collectors", "learners"):
        if cfg.runtime[name] != getattr(defaults, name):
            yield ("runtime", name), getattr(defaults, name), f"Start it with `ding-like launch SCRIPT --{name} N`"


def _is_used(path: str, members: list[object]) -> bool:
    if any(comes_from(member, path) for member in members):
        return True
    named = import_object(path)  # It may be an instance.
    return any(member is named for member in members)
