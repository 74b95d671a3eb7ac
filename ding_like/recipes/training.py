"""Training from a config: opening the run's folder, building its recipe's pipeline, and running that."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING

from ding_like.config.choices import choices_of
from ding_like.config.tree import CompleteConfig
from ding_like.framework import Task
from ding_like.framework import task as global_task
from ding_like.framework.experiment import open_experiment
from ding_like.framework.settings.warm_start import adopt_warm_start
from ding_like.recipes.base import UserParts, recipe_for
from ding_like.recipes.guessed_envs import follow_given_envs, names_all_that_is_given
from ding_like.recipes.pipeline import Pipeline
from ding_like.recipes.placement import add_checks
from ding_like.recipes.runs import check_changes, require_unused, undo_start
from ding_like.utils.errors import EnvError
from ding_like.utils.router import router
from ding_like.utils.terminal import forgiving_output

if TYPE_CHECKING:
    from ding_like.llm import HFProblem
    from ding_like.policy import Policy

_NOTHING = UserParts()


@forgiving_output()
def train(cfg: CompleteConfig, given: UserParts = _NOTHING, task: Task = global_task) -> "Policy | HFProblem":
    """Run a complete config in `cfg.exp_name`, which must be unused unless `cfg.runtime.resume` is set.

    Return the policy or, for a language model, the problem. The counters stay readable in `task.ctx`.
    """
    if not router.is_active and (cfg.runtime.collectors or cfg.runtime.learners > 1):
        from ding_like.recipes.on_ray import train_on_ray

        _claim(cfg, given)
        return train_on_ray(recipe_for(cfg)(cfg), partial(train, given=given), given, task)
    with open_run(cfg, given, task) as pipeline:
        task.run()
    assert pipeline.policy is not None
    return pipeline.policy


@contextmanager
def open_run(cfg: CompleteConfig, given: UserParts = _NOTHING, task: Task = global_task) -> Iterator[Pipeline]:
    """Open the run's folder, and give `task` its pipeline. Call `task.run()` in the block, whose end closes the envs.

    To continue later, raise the budget, set `cfg.runtime.resume`, and open the run again.
    """
    is_new, recipe = _claim(cfg, given), recipe_for(cfg)(cfg)
    recipe.prepare()
    with task.start(ctx=recipe.context()), ExitStack() as cleanup, recipe.explaining_errors():
        if is_new:  # Again, as reading the data may have taken long enough for another run to begin.
            require_unused(cfg.exp_name)
        experiment = open_experiment(cfg)
        experiment.in_memory = given.in_memory
        if not given or names_all_that_is_given(cfg, given):
            experiment.require_config_pipeline()
        pipeline = recipe.assemble(given, cleanup)
        follow_given_envs(experiment, given, pipeline)
        checks = add_checks(checked := copy.copy(pipeline))
        for middleware in checked.middleware():
            task.use(middleware)
        try:
            yield pipeline
        except Exception as error:
            # Some mistakes show only in the first iteration. An env's fault may pass, so that run stays resumable.
            if is_new and task.ctx.total_step == 0 and not isinstance(error, EnvError):
                undo_start(experiment.folder)
            for check in checks:
                check.explain(error)
            raise


def _claim(cfg: CompleteConfig, given: UserParts) -> bool:
    """Complete the config, refuse a folder that does not suit it, and return whether a new run begins here."""
    router.adopt(cfg)
    choices_of(cfg).builds_pipeline = True
    adopt_warm_start(cfg)
    if is_new := not cfg.runtime.resume and not router.is_worker:
        require_unused(cfg.exp_name)
    elif not router.is_active:
        check_changes(cfg, given.model is not None)
    return is_new
