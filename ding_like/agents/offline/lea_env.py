"""A learned env, with its own state and file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from pydantic import ValidationError
from torch import Tensor

from ding_like.agents.arrays import Values, checked_rows, like, new_seed
from ding_like.agents.offline.arguments import as_device, count, section
from ding_like.agents.offline.replay import as_buffer
from ding_like.config.schema import BelowOne, Count, NonNegative, Number, Positive, Section
from ding_like.envs.learned import LearnedEnv, StepFunction
from ding_like.model.dynamics import GaussianDynamics
from ding_like.ope.dynamics import DynamicsLearner
from ding_like.paths import anchored
from ding_like.spaces import space_from_dict, space_to_dict
from ding_like.utils.errors import CheckpointError, ConfigError, PipelineError, did_you_mean
from ding_like.utils.storage import load_file, refuse_other_file, save_file

FORMAT_VERSION = 1
_SHAPE = {"state_dim", "action_dim", "members", "hidden_size_list", "with_reward"}
_COLUMNS = {"obs": "s1", "action": "a1", "next_obs": "s2", "reward": "reward", "has_next_obs": "has_s2"}


class _Settings(Section):
    state_dim: Count
    action_dim: Count
    action_min: Number | list[Number] | None = None
    action_max: Number | list[Number] | None = None
    members: Count = 3
    hidden_size_list: list[Count] = [200, 200]  # noqa: RUF012 (pydantic copies it)
    with_reward: bool = True
    learning_rate: Positive = 1e-3
    weight_decay: NonNegative = 0.0
    batch_size: Count = 256
    test_data_ratio: BelowOne = 0.1
    ckpt_path: Path | None = None
    device: Any = None
    done_fn: StepFunction | None = None
    reward_fn: StepFunction | None = None


class LeaEnv:
    """A learned env: an ensemble of Gaussian models that steps a batch of states.

    Arrays give arrays, and tensors give tensors.

    Args:
        config: A dict with the keys below, or an object with them as attributes.
        done_fn: Maps the batched tensors `(previous_action, state, action, next_state)` to one flag a row.
        reward_fn: Maps the same tensors to one reward a row, in place of the learned reward.

    | Key and default | Meaning |
    |---|---|
    | `state_dim`, `action_dim` | Required |
    | `action_min`, `action_max` | One number, or one for each entry. By default `fit` takes them from the data |
    | `members=3`, `hidden_size_list=[200, 200]` | The size of the ensemble, and of each member |
    | `learning_rate=1e-3`, `weight_decay=0.0` | The optimiser's settings |
    | `batch_size=256` | The rows that each member draws for an update |
    | `test_data_ratio=0.1` | The share of rows that `fit` holds out |
    | `device=None` | The torch device |
    | `ckpt_path` | The file that `fit` writes and `load` reads |
    | `with_reward=True` | Whether to learn the reward. If false, `reward_fn` is required |
    | `done_fn`, `reward_fn` | The same as the arguments. They are never saved |
    """

    def __init__(
        self, config: object, done_fn: StepFunction | None = None, reward_fn: StepFunction | None = None
    ) -> None:
        self._settings = settings = _checked(section("config", config))
        self._path = None if settings.ckpt_path is None else anchored(settings.ckpt_path)
        self.done_fn, self.reward_fn = done_fn or settings.done_fn, reward_fn or settings.reward_fn
        self.observation_space = spaces.Box(-np.inf, np.inf, (settings.state_dim,), np.float32)
        self.action_space = _action_box(settings)
        shape = settings.state_dim, settings.action_dim, settings.members, settings.hidden_size_list
        self._dynamics = GaussianDynamics(*shape, with_reward=settings.with_reward).to(as_device(settings.device))
        self._learner = DynamicsLearner(self._dynamics, settings.learning_rate, settings.weight_decay)
        LearnedEnv(self._dynamics, self.done_fn, self.reward_fn)  # It refuses to be without any reward.
        self._split_seed, self._rng = new_seed(), np.random.default_rng(new_seed())
        self._current: tuple[Tensor, Tensor] | None = None

    def fit(self, data: object, steps: int, force: bool = False) -> dict[str, float]:
        """Train for some more updates, save to `ckpt_path` if there is one, and return the errors on held-out rows.

        It replaces an earlier fit's file, and any other only with `force`.
        """
        settings, buffer = self._settings, as_buffer("data", data)
        if self._path is not None:
            refuse_other_file(self._path, "learned_env", FORMAT_VERSION, force)
        buffer._require_dims("data", settings.state_dim, settings.action_dim)
        if settings.with_reward:
            buffer._require_rewards(self)
        steps, columns = count("steps", steps), buffer._columns()
        if not self._has_own_bounds and not self._is_fitted:
            if not isinstance(box := buffer._find_spaces().action_space, spaces.Box):
                raise ConfigError(f"LeaEnv needs continuous actions, but the data's are in {box}.")
            self.action_space = box
        rows, learner = {new: columns[old] for new, old in _COLUMNS.items()}, self._learner
        learner.to(learner.device)  # An agent may have moved the model.
        learner.compile_for(steps)
        errors = learner.fit(rows, steps, settings.batch_size, settings.test_data_ratio, self._split_seed)
        if self._path is not None:
            content = {"shape": self._shape(), "action_space": space_to_dict(self.action_space)}
            content |= {"learner": learner.state_dict(), "split": {"seed": self._split_seed}}
            save_file(self._path, "learned_env", FORMAT_VERSION, content)
        return errors

    def load(self) -> None:
        """Restore what `fit` saved."""
        if (path := self._path) is None:
            raise ConfigError("The config has no ckpt_path to load from. Set it.")
        content = load_file(path, "learned_env", FORMAT_VERSION)
        for key, value in self._shape().items():
            if (saved := content["shape"][key]) != value:
                raise CheckpointError(f"{path} has {key}={saved}, but the config has {value}. Make them agree.")
        self._learner.load_state_dict(content["learner"])
        self._split_seed = content["split"]["seed"]
        self._adopt_bounds(space_from_dict(content["action_space"]))

    def _adopt_bounds(self, box: spaces.Space) -> None:
        if isinstance(box, spaces.Box) and not self._has_own_bounds:
            self.action_space = box

    def reset(self, *, seed: int | None = None, options: Mapping[str, Any] | None = None) -> Any:
        """Start from the states `options['init_s']`, [B, S], and return them. `seed` fixes the choice of members."""
        if not options or "init_s" not in options:
            raise ValueError("A learned env knows no start states. Call reset(options={'init_s': states}).")
        states = self._rows("init_s", options["init_s"], self._settings.state_dim)
        self._current = states, states.new_zeros(len(states), self._settings.action_dim)
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        return like(options["init_s"], states.clone())

    @torch.no_grad()
    def step(self, a: Values) -> tuple[Any, Any, Any, dict[str, Any]]:
        """Move to the mean of one random member. Return the states, the members' mean reward, `done`, and `{}`."""
        if self._current is None:
            raise PipelineError("Call reset(options={'init_s': states}) before step.")
        states, previous = self._current
        actions = self._rows("a", a, self._settings.action_dim, len(states))
        result = self._predict(previous, states, actions, int(self._rng.integers(self._settings.members)))
        self._current = result.next_obs.clone(), actions
        return like(a, result.next_obs), like(a, result.reward), like(a, result.done), {}

    @torch.no_grad()
    def step_raw(self, s: Values, a: Values, with_dist: bool = False) -> tuple[list[Any], ...]:
        """Return lists of each member's next states, rewards and `done`, and leave the env's own state alone.

        `with_dist` adds each member's `Normal` over the next state and the reward. The previous action counts as 0.
        """
        states = self._rows("s", s, self._settings.state_dim)
        actions = self._rows("a", a, self._settings.action_dim, len(states))
        members = range(self._settings.members)
        results = [self._predict(torch.zeros_like(actions), states, actions, member) for member in members]
        means, log_sigmas = self._dynamics(states, actions)
        rewards = means[..., -1] if self.reward_fn is None else [result.reward for result in results]
        columns = [result.next_obs for result in results], rewards, [result.done for result in results]
        lists = tuple([like(s, each) for each in column] for column in columns)
        return (*lists, list(map(torch.distributions.Normal, means, log_sigmas.exp()))) if with_dist else lists

    def _predict(self, previous: Tensor, states: Tensor, actions: Tensor, member: int) -> Any:
        self._require_fitted()
        members = torch.full((len(states),), member, device=states.device)
        return LearnedEnv(self._dynamics, self.done_fn, self.reward_fn).step(previous, states, actions, members)

    def _rows(self, name: str, value: Values, width: int, length: int | None = None) -> Tensor:
        return torch.as_tensor(checked_rows(name, value, width, count=length), device=self._learner.device)

    def _shape(self) -> dict[str, Any]:
        """Return the settings that the weights depend on."""
        return self._settings.model_dump(include=_SHAPE)

    @property
    def _has_own_bounds(self) -> bool:
        return self._settings.action_min is not None

    @property
    def _is_fitted(self) -> bool:
        return bool(self._dynamics.input_moments.count > 0)

    def _require_fitted(self) -> None:
        if not self._is_fitted:
            raise PipelineError("The LeaEnv was neither fitted nor loaded. Call its fit(data, steps) or load() first.")


def _checked(config: dict[str, Any]) -> _Settings:
    for key in config:
        if key not in _Settings.model_fields:
            raise ConfigError(f"LeaEnv's config has no key '{key}'.{did_you_mean(key, _Settings.model_fields)}")
    plain = {key: x.tolist() if isinstance(x, np.ndarray | np.generic | Tensor) else x for key, x in config.items()}
    try:
        return _Settings.model_validate(plain)
    except ValidationError as error:
        first = error.errors()[0]
        raise ConfigError(f"LeaEnv's config.{first['loc'][0]}: {first['msg']}.") from None


def _action_box(settings: _Settings) -> spaces.Box:
    bounds: Any = (settings.action_min, settings.action_max)
    if bounds == (None, None):
        bounds = -1, 1  # Until `fit` or `load` finds the data's.
    if None not in bounds and all(np.size(bound) in (1, settings.action_dim) for bound in bounds):
        low, high = (np.full(settings.action_dim, bound, np.float32) for bound in bounds)
        if (low < high).all():
            return spaces.Box(low, high)
    raise ConfigError(
        f"action_min and action_max are {bounds[0]} and {bounds[1]}. Give both, the first below the second, and each "
        f"as one number or {settings.action_dim}."
    )
