"""Running a config, or a script, on Ray."""

import glob
import runpy
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import gymnasium
from gymnasium.envs.registration import EnvSpec

from ding_like import framework
from ding_like.config.checks.section import validate_part
from ding_like.config.files.overrides import parse_overrides
from ding_like.config.schema.runtime import Placement
from ding_like.config.tree import CompleteConfig, ConfigTree, Key, lookup
from ding_like.distributed.context_keys import for_workers
from ding_like.distributed.launcher import launch
from ding_like.distributed.plan import Layout, check_algorithm, refuse_kind
from ding_like.framework import Task
from ding_like.policy import Policy
from ding_like.policy.parts import put
from ding_like.recipes.base import Recipe, UserParts
from ding_like.utils.errors import ConfigError
from ding_like.utils.registry import ENV_REGISTRY, MODEL_REGISTRY, POLICY_REGISTRY
from ding_like.utils.router import router
from ding_like.utils.state import State
from ding_like.utils.storage import unpack

_REGISTRIES = {
    ("policy", "type"): POLICY_REGISTRY,
    ("policy", "model", "type"): MODEL_REGISTRY,
    ("env", "type"): ENV_REGISTRY,
}


def train_on_ray(recipe: Recipe, train: Callable[[CompleteConfig], object], given: UserParts, task: Task) -> Policy:
    """Call `train(cfg)` on every node, and return a copy of the learner's policy."""
    if "ray" not in recipe.supports:
        raise refuse_kind(recipe.title)
    cfg, kind = recipe.cfg, recipe.policy_class
    check_algorithm(kind, cfg.runtime)
    placement = Placement(**{key: cfg.runtime[key] for key in Placement.model_fields})
    layout = Layout(placement, evaluates=bool(cfg.env.n_evaluator_episode or cfg.middleware or given.middleware))
    classes = {key: registry.loaded(lookup(cfg, key, None)) for key, registry in _REGISTRIES.items()}
    main = partial(_train_here, cfg, train, classes, gymnasium.registry.get(cfg.env.env_id or ""))
    cfg.exp_name, settings, state, keys = launch(main, layout, wants_gpu=cfg.policy.cuda)
    with task.start(ctx=recipe.context()):
        vars(task.ctx).update(keys)  # Callers read the counters there, as after a run in one process.
    policy = kind(settings) if given.model is None else kind(settings, given.model)
    policy.learn_mode.load_state_dict(state)
    put(policy, unpack(state).get("attributes", {}))
    return policy


def _train_here(
    cfg: CompleteConfig,
    train: Callable[[CompleteConfig], object],
    classes: dict[Key, dict[str, type]],
    spec: EnvSpec | None,
) -> tuple[str, ConfigTree, State, dict[str, object]]:
    # A .py config, or the calling script, may have registered these. Neither runs here.
    for key, entries in classes.items():
        for name, entry in entries.items():
            _REGISTRIES[key].register(name, force_overwrite=True)(entry)
    if spec is not None:
        gymnasium.registry.setdefault(spec.id, spec)
    policy = train(cfg)
    assert isinstance(policy, Policy)
    ctx = framework.task.ctx
    keys = for_workers(ctx) | {"stop_reason": ctx.stop_reason}
    return cfg.exp_name, cfg.policy, policy.learn_mode.state_dict(), keys  # The folder may have moved meanwhile.


def launch_script(
    script: Path, arguments: Sequence[str], options: Mapping[str, object], resources: Sequence[str]
) -> None:
    """Run a script as `__main__` on every node. `options` and `resources` stand for the keys of `runtime`."""
    given = {name: value for name, value in options.items() if value is not None}
    placement = validate_part(Placement, given | {"resources": parse_overrides(resources, ())}, ("runtime",))
    if not placement.collectors and placement.learners == 1:
        raise ConfigError("Give --collectors N or --learners N. For one process, run the script with python.")
    script, here = script.resolve(), Path.cwd().resolve()
    code = here if script.is_relative_to(here) else script.parent
    shipped = script.relative_to(code)
    placement = placement.model_copy(update={"ship": [*placement.ship, glob.escape(shipped.as_posix())]})
    launch(partial(_run_script, script, shipped, list(arguments)), Layout(placement), code=code)


def _run_script(script: Path, shipped: Path, arguments: list[str]) -> None:
    path = script if router.link.plan.site.is_here() else shipped.absolute()
    sys.argv = [str(path), *arguments]
    sys.path.insert(0, str(path.parent))
    try:
        runpy.run_path(str(path), run_name="__main__")
    except SystemExit as error:
        if error.code:
            raise
