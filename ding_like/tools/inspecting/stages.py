"""The pipeline of a config as a table, from the same stages that a run would get."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from ding_like import llm
from ding_like.config.language import is_language_run
from ding_like.config.offline import names_an_env, simulator_section
from ding_like.config.tree import ConfigTree, copy_tree
from ding_like.distributed.roles import assign_roles, own_role
from ding_like.framework import OfflineRLContext, OnlineRLContext, task
from ding_like.framework import middleware as stock
from ding_like.framework.declarations import VoidMiddleware, declared, name_of
from ding_like.framework.order import check_order
from ding_like.recipes.language import RateSchedule
from ding_like.recipes.language_split import SplitSaver
from ding_like.recipes.offline import open_data
from ding_like.recipes.pipeline import build_stages
from ding_like.recipes.user_middleware import (
    Stage,
    add_user_middleware,
    context_keys,
    nest_in_learner,
    warn_of_misplacement,
)
from ding_like.tools.inspecting.annotated import WIDTH
from ding_like.tools.inspecting.placeholders import unopened_run, with_some_data, with_some_env, with_some_simulator
from ding_like.utils.registry import POLICY_REGISTRY, import_object
from ding_like.utils.streams import isolated_randomness


def describe_pipeline(cfg: Any) -> str:
    """Return YAML comments. Nothing is run or written, but envs, networks and middleware are built."""
    cfg = ConfigTree(copy_tree(cfg))
    cfg.runtime.executor, cfg.runtime.resume, cfg.policy.cuda = "eager", False, False
    notes: list[str] = []
    if is_language_run(cfg):
        stages = _language_stages(cfg)
        lines = list(_table(stages, stages))
        if cfg.middleware:
            notes.append("No model is opened, so your middleware are shown as they are before being built.")
    else:
        with isolated_randomness(cfg.seed):
            lines = _built_table(cfg, notes)
    return "\n".join(f"# {line}".rstrip() for line in ["The pipeline, in the order of each iteration.", *notes, *lines])


def _built_table(cfg: Any, notes: list[str]) -> list[str]:
    policy_class, dataset = POLICY_REGISTRY.resolve(cfg.policy.type), None
    lacks_data = policy_class.data_spec.offline and cfg.data.path is None
    if lacks_data:
        notes.append("The config still needs data.path. This is the pipeline for data with rewards.")
    if "simulator" in policy_class.data_spec.sources and not names_an_env(simulator_section(cfg.env, cfg.simulator)):
        notes.append("The config still needs simulator.env_id.")
        cfg, dataset = with_some_data(with_some_simulator(cfg), policy_class)
    elif lacks_data:
        cfg, dataset = with_some_data(cfg, policy_class)
    elif policy_class.data_spec.offline:
        dataset = open_data(cfg)
    elif not names_an_env(cfg.env) and not cfg.league:
        cfg = with_some_env(cfg, policy_class)
        notes.append("The config still needs env.env_id.")
    ctx = OnlineRLContext() if dataset is None else OfflineRLContext()
    with task.start(ctx=ctx), unopened_run(cfg), ExitStack() as cleanup:
        stages, offered = build_stages(cfg, dataset, cleanup)
        stages = add_user_middleware(stages, cfg.middleware, {"cfg": cfg} | offered)
        warn_of_misplacement(stages)
        outer = nest_in_learner(stages)
        check_order([stage.middleware for stage in _real(outer)], ctx)
        return list(_table(stages, outer))


def _language_stages(cfg: Any) -> list[Stage]:
    """The classes that `language_stages` builds. Building them would download a model, and they declare enough."""
    env, on_pairs = cfg.env, cfg.data.path is not None
    evaluator: Any = llm.prompt_evaluator if env.scorer else llm.pair_evaluator
    stages = [
        Stage("evaluator", evaluator if env.n_evaluator_episode and (env.holdout or env.eval_prompts) else task.void()),
        Stage("saver", llm.PretrainedSaver),
        Stage("fetcher", llm.PairFetcher) if on_pairs else Stage("collector", llm.TreeCollector),
        Stage("schedule", RateSchedule),
        Stage("learner", llm.LanguageLearner),
        Stage("split", SplitSaver),
        Stage("termination", stock.termination_checker(cfg.max_env_step, cfg.max_train_iter)),
        Stage("logger", stock.offline_logger if on_pairs else stock.online_logger),
        Stage("result", stock.final_ctx_saver),
    ]
    entries = [
        {**entry, "use": f"{__name__}:_unbuilt", "args": {"path": entry["use"]}}
        | {"name": entry["name"] or entry["use"].rpartition(":")[2]}
        for entry in cfg.middleware
    ]
    return add_user_middleware(stages, entries, {})


def _unbuilt(path: str) -> Any:
    return import_object(path)


def _real(stages: Sequence[Stage]) -> list[Stage]:
    return [stage for stage in stages if not isinstance(stage.middleware, VoidMiddleware)]


def _table(stages: Sequence[Stage], outer: Sequence[Stage]) -> Iterator[str]:
    """`outer` are the stages that the task runs itself. The learner runs the others."""
    outer = _real(outer)
    roles = dict(zip(map(id, outer), assign_roles([stage.middleware for stage in outer]), strict=True))
    for stage in _real(stages):
        if id(stage) not in roles:
            role = "learner, which runs it for each batch"
        else:
            role = roles[id(stage)] + ("" if own_role(stage.middleware) else ", by its place")
        yield ""
        yield f"{stage.name}: {name_of(stage.middleware)}"
        yield f"  {'role':<8}{role}"
        for what, keys in _uses(stage.middleware).items():
            text = ", ".join(key.replace("|", " or ") for key in keys)
            yield from textwrap.wrap(text, WIDTH - 2, initial_indent=f"  {what:<8}", subsequent_indent=" " * 10)


def _uses(middleware: Any) -> dict[str, Sequence[str]]:
    """Return the declared keys, or for one that declares none, those that its own code names."""
    uses: dict[str, Sequence[str]] = {what: declared(middleware, what) for what in ("reads", "writes", "clears")}
    if any(uses.values()):
        return uses
    for what, operation in (("reads", "LOAD_ATTR"), ("writes", "STORE_ATTR")):
        if keys := sorted(key for key in context_keys(middleware, operation) if not key.startswith("_")):
            uses[what] = [*keys[:-1], f"{keys[-1]} (not declared, but seen in its code)"]
    return uses
