"""Model-based evaluation: roll the policy out in an env that was learned from the data."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from ding_like.config.checks.section import validate_part
from ding_like.config.schema import Schedule
from ding_like.config.schema.ope import ModelBasedConfig
from ding_like.data.datasets import Dataset
from ding_like.data.datasets.in_memory import InMemory
from ding_like.envs.learned import LearnedEnv, StepFunction
from ding_like.model.dynamics import GaussianDynamics
from ding_like.model.layers import MLP
from ding_like.model.moments import RunningMoments
from ding_like.ope.dynamics import DynamicsLearner
from ding_like.ope.estimate import Estimate, discount_for, log_warnings
from ding_like.ope.learner import Learner
from ding_like.ope.problem import OPEProblem, TargetPolicy, require_rewards
from ding_like.policy.base import Policy
from ding_like.policy.offline.mopp import MOPPPolicy
from ding_like.policy.optim import Adam
from ding_like.spaces import is_float_vector
from ding_like.utils.errors import ConfigError, TrainingError
from ding_like.utils.registry import import_object
from ding_like.utils.streams import derive_seed, isolated_randomness, random_stream

_UPDATES, _FEWEST_UPDATES = 2000, 50
_ROLLOUTS, _PLANNED_ROLLOUTS = 256, 32
_AIMED_TAIL, _TOLERATED_TAIL = 0.05, 0.5
_FEWEST_STEPS, _MOST_STEPS = 20, 1000
_MOST_NUMBERS = 2**25
"""In a sample's observations."""


def mb_ope(
    policy: TargetPolicy,
    dataset: Dataset | InMemory,
    *,
    discount: float | None = None,
    seed: int = 0,
    dynamics: GaussianDynamics | None = None,
    done_fn: StepFunction | str | None = None,
    reward_fn: StepFunction | str | None = None,
    **settings: object,
) -> Estimate:
    """Estimate a policy's value by rolling it out in an ensemble of models that is learned from the data.

    Observations must be one vector of floats. Rewards after `episode_steps` steps are left out. By default the rollouts
    cover 95% of the discounted future, because short ones misjudge a policy whose rewards come late.

    Args:
        policy: As for `fqe`.
        dataset: Anything that `as_dataset` takes.
        discount: By default the policy's own, or 0.99 for a function.
        seed: Seeds the estimator.
        dynamics: A fitted `GaussianDynamics` to use instead of learning one.
        done_fn: Maps the batched tensors `(previous_action, obs, action, next_obs)` to one flag a row. Actions are in
            the env's units, or one-hot if discrete. Without it, the chance of termination is learned from the data.
        reward_fn: Maps the same tensors to one reward a row, in place of the learned reward.
        **settings: Keys of the config's `ope.model_based` section, such as `episode_steps`.
    """
    chosen, problem = validate_part(ModelBasedConfig, settings, ("ope", "model_based")), OPEProblem(policy, dataset)
    discount = discount_for(problem, discount)
    return log_warnings(ModelBasedEstimator(problem, chosen, seed, dynamics, done_fn, reward_fn).estimate(discount))


def require_vectors(space: Space) -> None:
    if not is_float_vector(space):
        raise ConfigError(
            f"The model-based estimate needs observations that are one vector of floats, but the space is {space}. "
            "Use FQE for it."
        )


class _TerminationModel(Learner):
    """The chance that a step terminates. It does not look at the next observation, which many logs lack there."""

    def __init__(self, inputs: np.ndarray, share: float, learning_rate: Schedule) -> None:
        super().__init__()
        self.model, self.moments = MLP(inputs.shape[1], (64, 64), 1), RunningMoments(inputs.shape[1:])
        self.moments.observe(torch.from_numpy(inputs))
        nn.init.constant_(self.model.last.bias, math.log(share / (1 - share)))
        self.optimizer = Adam(self.model.parameters(), learning_rate)

    def forward(self, inputs: Tensor) -> Tensor:
        """From observations joined with actions to logits, [B]."""
        return self.model(self.moments.standardise(inputs)).squeeze(1)

    def update(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        loss = nn.functional.binary_cross_entropy_with_logits(self(batch["inputs"]), batch["terminated"].float())
        self.optimizer.step(loss)
        return {"total_loss": loss}


class ModelBasedEstimator:
    """Learns the env once, and then evaluates the problem's policy as it is at each call of `estimate`.

    A `budget` of updates lowers the settings that were left out.
    """

    def __init__(
        self,
        problem: OPEProblem,
        settings: ModelBasedConfig,
        seed: int,
        dynamics: GaussianDynamics | None = None,
        done_fn: StepFunction | str | None = None,
        reward_fn: StepFunction | str | None = None,
        budget: float = math.inf,
        eagerly: bool = False,
    ) -> None:
        require_vectors(problem.observations.space)
        self.problem, self.settings, self.seed, self.budget = problem, settings, seed, budget
        done_fn = step_function("done_fn", done_fn, settings, problem.policy)
        reward_fn = step_function("reward_fn", reward_fn, settings, problem.policy)
        if reward_fn is None and dynamics is None:
            require_rewards(problem.dataset)
        self.updates = settings.updates or int(np.clip(budget, _FEWEST_UPDATES, _UPDATES))
        self.eagerly = eagerly
        self.errors: dict[str, float] = {}
        self.terminations: _TerminationModel | None = None
        learns_terminations = done_fn is None and problem.dataset.columns["terminated"].any()
        with isolated_randomness(derive_seed(seed, "evaluator", "model_globals")):
            rng = random_stream(seed, "evaluator", "model")
            data = self._sample(rng) if dynamics is None or learns_terminations else {}
            if dynamics is None:
                dynamics = self._fit_dynamics(data, with_reward=reward_fn is None)
            if learns_terminations:
                self.terminations = self._fit_terminations(data, rng)
        self.env = LearnedEnv(dynamics, done_fn, reward_fn)

    def _for_model(self, action: np.ndarray) -> np.ndarray:
        """From the policy's scale to the env's units, or to one-hot rows."""
        spec = self.problem.env_actions
        if self.problem.discrete:
            return (action[:, None] == np.arange(spec.size)).astype(np.float32)
        return (spec.centre + spec.radius * action).astype(np.float32)

    def _sample(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        problem = self.problem
        most = max(2, min(self.settings.max_rows, _MOST_NUMBERS // problem.observations.fields.shape[0]))
        batch = problem.feed.take(problem.sample_rows(most, rng)).arrays
        known = problem.dataset.has_terminal_obs | ~batch["terminated"]
        return batch | {"action": self._for_model(batch["action"]), "has_next_obs": known}

    def _cosine_decay(self, rate: float) -> Schedule:
        return Schedule(type="cosine", start=rate, end=0, decay=self.updates)

    def _fit_dynamics(self, data: Mapping[str, np.ndarray], with_reward: bool) -> GaussianDynamics:
        settings, sizes = self.settings, (data["obs"].shape[1], data["action"].shape[1])
        model = GaussianDynamics(*sizes, settings.members, settings.hidden_size_list, with_reward=with_reward)
        learner = DynamicsLearner(model, self._cosine_decay(settings.learning_rate), settings.weight_decay)
        if not self.eagerly:
            learner.compile_for(self.updates)
        seed = derive_seed(self.seed, "evaluator", "model_batches")
        self.errors = learner.fit(data, self.updates, settings.batch_size, seed=seed)
        return model

    def _fit_terminations(self, data: Mapping[str, np.ndarray], rng: np.random.Generator) -> _TerminationModel:
        inputs, terminated = np.concatenate([data["obs"], data["action"]], 1), data["terminated"]
        terminations = _TerminationModel(inputs, (terminated.sum() + 0.5) / (len(inputs) + 1), self._cosine_decay(1e-2))
        if not self.eagerly:
            terminations.compile_for(self.updates)
        columns, size = {"inputs": inputs, "terminated": terminated}, self.settings.batch_size
        with terminations.fewer_threads(size):
            terminations.run_updates(columns, self.updates, lambda steps: rng.integers(len(inputs), size=(steps, size)))
        return terminations

    def estimate(self, discount: float) -> Estimate:
        problem, rng = self.problem, random_stream(self.seed, "evaluator", "rollouts")
        usual = int(np.clip(self.budget / 300, 2, _PLANNED_ROLLOUTS)) if problem.plans else _ROLLOUTS
        count = self.settings.eval_size or usual
        steps = self.settings.episode_steps or (_FEWEST_STEPS if problem.plans else _usual_steps(discount))
        with isolated_randomness(derive_seed(self.seed, "evaluator", "rollout_globals")), torch.no_grad():
            starts = problem.sample_starts(count, rng, discount)
            # Each start is used equally often, so that none weighs more by chance.
            obs = problem.feed.take(np.tile(starts, count // len(starts))).arrays["obs"]
            returns, alive, disagreement = self._roll_out(obs, steps, discount, rng)
            logged = problem.feed.take(problem.sample_rows(4 * count, rng)).arrays
            distance = problem.distance(problem.act(logged["obs"]), logged["action"])
        diagnostics = {
            "standard_error": float(returns.std() / math.sqrt(len(returns))),
            **self.errors,
            "rollout_disagreement": disagreement,
            "action_distance": distance,
            "starts": len(starts),
            "episode_steps": steps,
        }
        warnings, tail = [], alive * discount**steps
        if tail > _TOLERATED_TAIL:
            warnings.append(
                f"Rollouts of {steps} steps leave out {tail:.0%} of the discounted future, and "
                "may misjudge a policy whose rewards come later. To look further, raise ope.model_based.episode_steps."
            )
        return Estimate(float(returns.mean()), "model_based", discount, diagnostics, warnings)

    def _roll_out(
        self, starts: np.ndarray, length: int, discount: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, float, float]:
        """Return each rollout's discounted reward, the share that is still going, and the members' disagreement."""
        dynamics, obs = self.env.dynamics, torch.from_numpy(starts)
        device = next(dynamics.parameters(), obs).device if isinstance(dynamics, nn.Module) else obs.device
        returns, alive, disagreement, steps = np.zeros(len(obs)), np.ones(len(obs)), 0.0, 0.0
        previous, members = None, 0
        for step in range(length):
            action = torch.from_numpy(self._for_model(self.problem.act(obs.numpy())))
            previous = torch.zeros_like(action) if previous is None else previous
            members = members or len(dynamics(obs.to(device), action.to(device))[0])
            member = torch.from_numpy(rng.integers(members, size=len(obs)))
            prediction = self.env.step(*(each.to(device) for each in (previous, obs, action, member)))
            next_obs, reward, done, uncertainty = (each.cpu() for each in prediction)
            returns += discount**step * alive * np.where(alive > 0, reward.numpy(), 0.0)
            disagreement, steps = disagreement + float(alive @ uncertainty.numpy()), steps + alive.sum()
            alive = alive * ~done.numpy()
            if self.terminations is not None:  # Each rollout is weighted by its chance to have come this far.
                alive = alive * (-self.terminations(torch.cat([obs, action], 1))).sigmoid().numpy()
            obs, previous = torch.where(torch.from_numpy(alive > 0)[:, None], next_obs, obs), action
            if not (np.isfinite(returns).all() and obs.isfinite().all()):
                raise TrainingError(
                    f"Step {step + 1} in the learned env gave a NaN or infinite value. Check any reward_fn, or lower "
                    "ope.model_based.episode_steps."
                )
            if not alive.any():
                break
        return returns, float(alive.mean()), disagreement / float(steps)


def _usual_steps(discount: float) -> int:
    return next((steps for steps in range(_FEWEST_STEPS, _MOST_STEPS) if discount**steps <= _AIMED_TAIL), _MOST_STEPS)


def step_function(
    name: str, given: StepFunction | str | None, settings: ModelBasedConfig, policy: Policy | None
) -> StepFunction | None:
    """Return `done_fn` or `reward_fn`: as given, or from the settings, or the one that a planner uses."""
    found = given or getattr(settings, name) or (getattr(policy, name) if isinstance(policy, MOPPPolicy) else None)
    if isinstance(found, str) and ":" in found:
        found = import_object(found)
    if found is not None and not callable(found):
        raise ConfigError(f"ope.model_based.{name} is {found!r}. Give a function, or its path as module:name.")
    return found
