"""Evaluators that need no env: they score the policy from logged data."""

import logging
import math
from collections import Counter

import numpy as np

from ding_like.config.checks.section import validate_part
from ding_like.config.files.saving import to_plain
from ding_like.config.schema.ope import OpeConfig
from ding_like.config.tree import CompleteConfig
from ding_like.data.datasets import as_dataset
from ding_like.data.datasets.in_memory import InMemory
from ding_like.data.feed import split_rows
from ding_like.envs.learned import StepFunction
from ding_like.framework.context import RLContext
from ding_like.framework.middleware.arguments import PolicyOrView, policy_of
from ding_like.framework.middleware.evaluating import Evaluator
from ding_like.ope.estimate import Estimate
from ding_like.ope.fitted_q import estimate_by_fqe, updates_needed
from ding_like.ope.model_based import ModelBasedEstimator, require_vectors, step_function
from ding_like.ope.problem import OPEProblem, refuse_recurrent, require_rewards, subsample
from ding_like.policy.base import Policy
from ding_like.policy.offline.bc import Cloning
from ding_like.rollout import Evaluation
from ding_like.utils.errors import ConfigError
from ding_like.utils.streams import derive_seed, isolated_randomness, random_stream

_HELD_OUT_ROWS, _PLANNED_ROWS, _ROWS_AT_ONCE = 50_000, 500, 1024
_FQE_UPDATES = 2500


class _DataEvaluator(Evaluator):
    """Evaluates every `policy.eval.evaluator.eval_freq` updates, and at the end.

    Not at the start: an untrained policy acts far from the data, where an overestimate could make it the best for
    good. Each evaluation follows from the policy, the data and the run's seed, so there is nothing to resume.
    """

    evaluates_untrained = False
    policy: Policy

    def __init__(self, cfg: CompleteConfig, policy: PolicyOrView, dataset: InMemory) -> None:
        self.policy, self.dataset = policy_of(self, policy, "eval_mode", cfg), as_dataset(dataset)
        refuse_recurrent(self.policy)
        self.settings = validate_part(OpeConfig, to_plain(cfg.get("ope") or {}), ("ope",))
        given = self.settings.discount
        self.discount = self.policy.settings.discount_factor if given is None else given
        self.every, self.seed = cfg.policy.eval.evaluator.eval_freq, cfg.seed
        self._problem: OPEProblem | None = None
        self._has_warned, self._eagerly = False, cfg.get("runtime", {}).get("executor") == "eager"

    def estimate(self, problem: OPEProblem, budget: int) -> Estimate:
        """`budget` limits the estimator's updates. It is twice the policy's between two evaluations."""
        raise NotImplementedError

    def on_start(self, ctx: RLContext) -> None:
        if self.policy.bound:  # Data that does not fit is refused before any training.
            self._problem = OPEProblem(self.policy, self.dataset)

    def evaluate(self, ctx: RLContext) -> Evaluation:
        if self._problem is None or self._problem.policy is not self.policy:  # It copies a policy that is not bound.
            self._problem = OPEProblem(self.policy, self.dataset)
        estimate = self.estimate(self._problem, 2 * min(self.every, ctx.train_iter))
        if estimate.warnings and not self._has_warned:
            self._has_warned = True
            for warning in estimate.warnings:
                logging.getLogger("ding_like").warning(warning)
        if experiment := ctx._run.experiment:  # The logger takes no more keys after the last iteration.
            metrics, values = experiment.metrics, estimate.diagnostics
            metrics.write_row("ope", {"train_iter": ctx.train_iter, "method": estimate.method, **values})
            metrics.write_summary(ctx.train_iter, {f"ope/{name}-train_iter": values[name] for name in values})
        return Evaluation(
            score=estimate.value, figures={"method": estimate.method, "diagnostics": estimate.diagnostics}
        )


class fqe_evaluator(_DataEvaluator):
    """Scores by fitted Q evaluation, with the settings of `ope.fqe`. The critics begin anew each time."""

    def __init__(self, cfg: CompleteConfig, policy: PolicyOrView, dataset: InMemory) -> None:
        super().__init__(cfg, policy, dataset)
        require_rewards(self.dataset)
        self._most_updates = max(_FQE_UPDATES, updates_needed(self.dataset, self.discount))

    def estimate(self, problem: OPEProblem, budget: int) -> Estimate:
        budget = min(budget, self._most_updates)
        return estimate_by_fqe(problem, self.settings.fqe, self.discount, self.seed, budget, self._eagerly)


class model_based_evaluator(_DataEvaluator):
    """Scores by rollouts in a model of the env, which is learned once, with the settings of `ope.model_based`."""

    def __init__(
        self,
        cfg: CompleteConfig,
        policy: PolicyOrView,
        dataset: InMemory,
        done_fn: StepFunction | None = None,
        reward_fn: StepFunction | None = None,
    ) -> None:
        super().__init__(cfg, policy, dataset)
        require_vectors(self.policy.observations.space if self.policy.bound else self.dataset.observation_space)
        self.done_fn = step_function("done_fn", done_fn, self.settings.model_based, self.policy)
        self.reward_fn = step_function("reward_fn", reward_fn, self.settings.model_based, self.policy)
        if self.reward_fn is None:
            require_rewards(self.dataset)
        self._estimator: ModelBasedEstimator | None = None

    def estimate(self, problem: OPEProblem, budget: int) -> Estimate:
        if self._estimator is None or self._estimator.budget != budget:
            settings, functions = self.settings.model_based, (self.done_fn, self.reward_fn)
            self._estimator = ModelBasedEstimator(problem, settings, self.seed, None, *functions, budget, self._eagerly)
        self._estimator.problem = problem
        return self._estimator.estimate(self.discount)


class holdout_evaluator(_DataEvaluator):
    """Scores by minus the error of the deterministic action on the episodes that `data.holdout` keeps out.

    That is the mean squared error on the scale [-1, 1], or the share of discrete actions that are wrong.
    """

    def __init__(self, cfg: CompleteConfig, policy: PolicyOrView, dataset: InMemory) -> None:
        super().__init__(cfg, policy, dataset)
        self.rows = split_rows(self.dataset, cfg)[1]
        if not len(self.rows):
            raise ConfigError("holdout_evaluator has no held-out episodes. Keep some out with data.holdout=0.1.")

    def estimate(self, problem: OPEProblem, budget: int) -> Estimate:
        most = int(np.clip(budget / 10, 32, _PLANNED_ROWS)) if problem.plans else _HELD_OUT_ROWS
        rows = self.rows[subsample(len(self.rows), most, random_stream(self.seed, "evaluator", "holdout"))]
        means: Counter[str] = Counter()
        with isolated_randomness(derive_seed(self.seed, "evaluator", "globals")):
            for part in np.array_split(rows, math.ceil(len(rows) / _ROWS_AT_ONCE)):
                obs, logged = (batch := problem.feed.take(part).arrays)["obs"], batch["action"]
                distance = problem.distance(problem.act(obs), logged)
                errors = {"action_error": distance if problem.discrete else distance**2}
                if isinstance(problem.policy, Cloning):
                    errors |= problem.policy.run_eagerly("errors", obs, logged)
                means.update({name: value * len(part) / len(rows) for name, value in errors.items()})
        return Estimate(-means["action_error"], "holdout", self.discount, dict(means), [])
