"""The two moments at which a config is applied and checked: before anything is built, and when the task starts."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ding_like.config.checks.idle import refuse_idle_keys
from ding_like.config.checks.sizes import require_room_to_train
from ding_like.config.choices import choices_of, differing_keys, is_meant_for_us, is_overridden, is_same, reading_of
from ding_like.config.files.readers import read_file
from ding_like.config.files.saving import inline, to_plain, was_live
from ding_like.config.kinds import kind_of
from ding_like.config.problems import show
from ding_like.config.run_folder.finding import run_config
from ding_like.config.run_folder.folder import save_own_config
from ding_like.config.tree import ABSENT, CompleteConfig, Key, dotted, fixed, key_of, lookup
from ding_like.config.versions import refuse_other_defaults
from ding_like.framework.declarations import Role, declared
from ding_like.framework.experiment import Experiment
from ding_like.framework.settings.env_record import record_envs
from ding_like.framework.settings.parts import Parts, comes_from, offline_fetcher
from ding_like.framework.settings.record import EVALUATION_KEYS, Record, record_parts
from ding_like.framework.settings.unused import missing_budget, pass_on_warm_up, refuse_unused
from ding_like.framework.settings.warm_start import Source, adopt_warm_start
from ding_like.framework.task import Task
from ding_like.framework.user_code import is_stock
from ding_like.policy import Policy
from ding_like.policy.checkpoint import read_checkpoint
from ding_like.utils.errors import CheckpointError, ConfigError
from ding_like.utils.router import router

_READ_ONCE = (
    *("seed", "max_env_step", "max_train_iter", "init_from", "policy", "reward_model", "league", "ope", "data"),
    *EVALUATION_KEYS,
)
_AT_THE_START = (
    *("init_from", "policy.model", "policy.random_collect_size", "policy.transition_with_policy_data"),
    *(f"policy.learn.{name}" for name in ("ppo_param_init", "initial_lagrange", "initial_lambda")),
)


def prepare_config(cfg: CompleteConfig) -> None:
    """Complete the config of a run that is about to be built, or refuse its sizes."""
    if kind_of(cfg).has_policy:
        adopt_warm_start(cfg)
        require_room_to_train(cfg)
        is_due = cfg.get("init_from") and not cfg.runtime.resume and not router.is_worker
        vars(cfg.policy)["_check_start"] = partial(_require_warm_weights, Source(cfg).path) if is_due else None
    choices_of(cfg).first_seed = cfg.seed


@contextmanager
def following_config(task: Task, experiment: Experiment | None) -> Iterator[None]:
    """Apply or refuse what is left of the config, and have the run's folder record the rest as it runs."""
    parts = Parts(task.chain.middleware)
    readings = filter(None, map(reading_of, parts.members))
    cfg = experiment.cfg if experiment is not None else next((each.cfg for each in readings), None)
    if not isinstance(cfg, CompleteConfig):
        yield
        return
    if kind_of(cfg).has_policy:
        _apply_config(task, cfg, parts, experiment)
    with fixed(cfg, map(key_of, _READ_ONCE)):
        yield


def _apply_config(task: Task, cfg: CompleteConfig, parts: Parts, experiment: Experiment | None) -> None:
    choices, record = choices_of(cfg), Record(cfg)
    resumed = experiment is not None and experiment.resumed
    saved = run_config(experiment.folder) if experiment is not None and resumed else None

    def is_new(key: Key) -> bool:
        """A run that has begun with a setting goes on with it."""
        return saved is None or not is_same(lookup(saved, key), to_plain(lookup(cfg, key)))

    if experiment is not None and not experiment.has_begun and not router.is_worker:
        _refuse_late_start(cfg, experiment)
    if not router.is_worker:
        adopt_warm_start(cfg)
    if (parts.trained or router.is_worker) and not choices.builds_pipeline:
        pass_on_warm_up(cfg, parts)
    record_parts(record, parts)
    if not choices.builds_pipeline:
        if not router.is_active:  # There, only the process of each role builds its envs.
            record_envs(record, parts)
        refuse_unused(record, parts, experiment is not None, is_new)
        for budget in missing_budget(record, parts) if parts.trained else ():
            task.use(budget)
    if parts.trained:
        refuse_idle_keys(cfg, record.tree(), bool(parts.in_role(Role.COLLECTOR)), is_new)
    if saved is not None:
        refuse_other_defaults(cfg, record.tree(), saved)
        _refuse_changed_start_settings(record, saved)
        _refuse_restored_arguments(cfg, saved, parts)
    elif cfg.get("init_from") and not cfg.runtime.resume and not router.is_worker:
        _warm_start(cfg, parts)

    if experiment is not None:
        experiment.effective_config = partial(_effective_config, record, parts)
    elif choices.saved_as is not None and parts.trained and Path(choices.saved_as).is_file():
        _save_if_changed(_effective_config(record, parts), Path(choices.saved_as))
    if parts.trained and not router.is_worker and not resumed:
        _announce(record)


def _refuse_late_start(cfg: CompleteConfig, experiment: Experiment) -> None:
    is_reseeded = torch.initial_seed() == cfg.seed
    late = {
        "exp_name": cfg.exp_name != experiment.given_name,
        "runtime.resume": bool(cfg.runtime.resume) != experiment.resumed,
        "seed": choices_of(cfg).first_seed not in (None, cfg.seed) and not is_reseeded,
    }
    for name in filter(late.get, late):
        raise ConfigError(f"cfg.{name} was changed after ding_init(cfg), which has acted on it. Change it before that.")


def _warm_start(cfg: CompleteConfig, parts: Parts) -> None:
    choices = choices_of(cfg)
    has_data = parts.in_role(Role.COLLECTOR) or parts.of(offline_fetcher())
    may_train = parts.trained or (has_data and not all(map(is_stock, parts.members)))
    # A script that only plays a policy shares the config of the one that trained it, and has loaded the result.
    if not may_train and (choices.loaded_start == cfg.init_from or not is_overridden(cfg, ("init_from",))):
        return
    choices.loaded_start = cfg.init_from
    if not parts.policies:
        raise ConfigError(
            "init_from is set, but no middleware of this script has a policy. Add CkptSaver(policy, ...)."
        )
    from ding_like.framework.settings.warm_weights import load_warm_start  # It imports SAC's networks.

    for policy in parts.policies:
        if policy.update_count == 0:  # Else this is a later stage of the script.
            for fetcher in parts.of(offline_fetcher()):
                fetcher.bind(policy)
            policy.require_spaces()
            load_warm_start(cfg, policy)


def _require_warm_weights(path: Path, policy: Policy) -> None:
    """Refuse the first update of a script's own loop, unless the script has loaded what `task.run()` would have."""
    if Task.in_progress:
        return
    saved = read_checkpoint(path)["model"]
    matrices = ((name, each) for name, each in policy.model.named_parameters() if name in saved and each.ndim > 1)
    if not any(torch.equal(each.detach().cpu(), saved[name]) for name, each in matrices):
        raise ConfigError(
            "init_from is set, but only task.run() loads its weights. Before a loop of your own, call "
            f"policy.learn_mode.load_state_dict(torch.load({str(path)!r})), or leave the key out."
        )


def _refuse_changed_start_settings(record: Record, saved: dict[str, Any]) -> None:
    """Refuse a change to a setting that has done its work."""
    asked, ran = to_plain(record.cfg), to_plain(record.tree())
    names = [*_AT_THE_START, *(["policy.learn.alpha"] if lookup(asked, key_of("policy.learn.auto_alpha"), 0) else [])]
    for where in map(key_of, names):
        for key in differing_keys(lookup(saved, where), lookup(ran, where), where):
            old, new = lookup(saved, key), lookup(ran, key)
            if ABSENT in (old, new) or is_same(old, lookup(asked, key)) or was_live(key, old):
                continue
            is_model = key[:2] == ("policy", "model")
            reason = (
                "its weights belong to a model of that shape"
                if is_model
                else "that setting applies only when a run starts"
            )
            raise CheckpointError(
                f"The run began with {dotted(key)} at {show(old)}, and cannot resume with {show(new)}: {reason}. "
                "Leave the key as it was, or start a new run."
            )


def _refuse_restored_arguments(cfg: CompleteConfig, saved: dict[str, Any], parts: Parts) -> None:
    """Refuse a new argument for a listed middleware, if the snapshot would put the old value back."""
    listed = to_plain({"middleware": cfg.middleware})["middleware"]
    for number, (old, new) in enumerate(zip(saved.get("middleware", ()), listed, strict=False)):
        members = [member for member in parts.members if comes_from(member, new["use"])]
        for name, *_ in differing_keys(old["args"], new["args"]) if old["use"] == new["use"] else ():
            is_restored = any(name in declared(member, "state") for member in members)
            if is_restored and not was_live((), old["args"].get(name)):
                raise CheckpointError(
                    f"middleware.{number}.args.{name} has changed, but {new['use']} keeps `{name}` in its `state`, "
                    "which the snapshot restores. Leave the key as it was, or start a new run."
                )


def _effective_config(record: Record, parts: Parts) -> dict[str, Any]:
    """The executor is known only now: a resumed run keeps its own, and one that cannot work gives way to eager."""
    tree = record.tree()
    runtime = tree["runtime"]
    runtime["threads"] = runtime["threads"] and torch.get_num_threads()
    for policy in parts.trained[:1]:
        is_fused = (runtime["executor"], policy.executor.name) == ("compiled", "cuda_graph")
        if policy.configured and runtime["executor"] != "auto" and not is_fused:
            runtime["executor"] = policy.executor.name
    return tree


def _save_if_changed(tree: dict[str, Any], path: Path) -> None:
    if not is_same(to_plain(tree), dict(read_file(path)[0])):
        save_own_config(tree, path, "script")


def _announce(record: Record) -> None:
    """Name the user's own settings that the script has replaced."""
    tree, choices = record.tree(), choices_of(record.cfg)
    keys = [key for key in differing_keys(to_plain(record.cfg), to_plain(tree)) if is_meant_for_us(record.cfg, key)]
    texts = {f"{dotted(key)}={inline(lookup(tree, key, None))}" for key in keys if key[-1] != "decay"}
    if texts - choices.announced:
        logging.getLogger("ding_like").warning(
            "The script overrides the config, and runs with %s.", ", ".join(sorted(texts))
        )
    choices.announced |= texts
