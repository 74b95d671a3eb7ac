"""Fitted Q evaluation for a loop of your own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from ding_like.agents.arrays import Device, Values, checked_rows, floats, like, new_seed
from ding_like.agents.offline.acting import GreedyPolicy
from ding_like.agents.offline.arguments import as_device, count, executor_for, fraction, sizes
from ding_like.agents.offline.optimizers import TorchOptimizer, name_and_rate
from ding_like.agents.offline.replay import as_buffer
from ding_like.ope.fqe_learner import FQELearner
from ding_like.ope.problem import is_continuing, subsample
from ding_like.spaces import DiscreteSpec
from ding_like.utils.errors import ConfigError

_STATES_AT_ONCE, _MOST_STARTS = 256, 10_000


class FQE:
    """Fitted Q evaluation for your own loop: learns the action values of a fixed policy.

    This is the plain method, which can diverge where the policy acts far from the data. `ding_like.ope.fqe` guards
    against that, and needs fewer updates. Each target update looks one step further ahead, so the defaults here need
    about 46,000 steps to cover 99% of the discounted future.

    Args:
        policy: Any callable from a tensor of states to the env's actions.
        model_params: The critics' `(widths, count)`.
        optimizers: Their optimiser's `(name, learning rate)`.
        update_freq: Updates between two target updates.
        update_rate: The fraction by which the targets move.

    The variables here come from the first example of the guide "Train in your own loop":

    ```python
    from ding_like.agents.offline import FQE

    fqe = FQE(agent.test_policies["main"], 3, 1, data, model_params=([64, 64], 1))
    for _ in range(50):
        fqe.train_step()
    print(fqe.estimate(), fqe.get_q([state], [action]))
    ```
    """

    def __init__(
        self,
        policy: Callable[[Tensor], Values],
        state_dim: int,
        action_dim: int,
        train_data: object,
        model_params: Sequence[object] = ([1024] * 4, 1),
        optimizers: Sequence[object] = ("adam", 1e-4),
        batch_size: int = 256,
        weight_decays: float = 0.0,
        update_freq: int = 100,
        update_rate: float = 1,
        discount: float = 0.99,
        device: Device = None,
    ) -> None:
        if not callable(policy):
            raise TypeError(f"policy must be callable, as agent.test_policies['main'] is, not {type(policy).__name__}.")
        self._policy, self._device, self._batch_size = policy, as_device(device), count("batch_size", batch_size)
        self._data = data = as_buffer("train_data", train_data)
        data._require_dims("train_data", state_dim, action_dim)
        data._require_rewards(self)
        actions = data._spaces and data._spaces.action_space
        self._choices = DiscreteSpec(actions) if isinstance(actions, spaces.Discrete) else None
        widths, members = sizes("model_params", model_params, 1)
        name, rate = name_and_rate("optimizers", optimizers)
        if not 0 < float(rate) < np.inf or not 0 <= weight_decays < np.inf:
            raise ConfigError(f"The rate must be above 0 and weight_decays at least 0, not {rate} and {weight_decays}.")
        self._learner = learner = FQELearner(
            state_dim,
            action_dim if self._choices is None else self._choices.size,
            discrete=self._choices is not None,
            hidden_size_list=widths,
            members=members,
            learning_rate=float(rate),
            weight_decay=weight_decays,
            target_period=count("update_freq", update_freq),
            target_rate=fraction("update_rate", update_rate),
            discount=fraction("discount", discount),
        ).to(self._device)
        if name != "adam":
            learner.optimizer = TorchOptimizer(name, learner.optimizer)
        learner.executor = executor_for("auto", self._device, traceable=name == "adam")
        self._rng, self._scaled = np.random.default_rng(new_seed()), False

    @property
    def global_step(self) -> int:
        """The number of updates so far."""
        return self._learner.update_count

    def train_step(self) -> None:
        """Draw a batch, and update the critics."""
        if not self._scaled:
            for chunk in self._data._chunks():
                self._learner.observe(self._columns(chunk))
                self._scaled = True
        batch = self._data._draw(self._batch_size, self._rng)
        self._learner.learn(self._columns(batch) | {"next_action": self._encoded(self._act(batch["s2"]))})

    def get_q(self, s: Values, a: Values) -> Any:
        """Return the critics' mean values, [B]: an array for arrays, and a tensor for tensors."""
        states = checked_rows("s", s, self._data.state_dim)
        return like(s, self._learner.values(states, self._encoded(self._actions("a", a, len(states)))).mean(0))

    def estimate(self, start_states: Values | None = None) -> float:
        """Return the policy's mean value at `start_states`.

        The default is the episodes' first states: the rows that do not continue the row before them. For a continuous
        log, as `ding_like.ope` defines it, the default is a sample of all states.
        """
        given = self._start_states() if start_states is None else start_states
        parts = torch.from_numpy(checked_rows("start_states", given, self._data.state_dim)).split(_STATES_AT_ONCE)
        return float(torch.cat([self.get_q(part, self._act(part)) for part in parts]).double().mean())

    def _start_states(self) -> np.ndarray:
        rows = self._data._columns()
        continues = (rows["s1"][1:] == rows["s2"][:-1]).all(1) & (rows["done"][:-1] == 0)
        starts, total = np.flatnonzero(np.append(True, ~continues)), len(rows["s1"])
        lengths, is_one_log = np.diff(starts, append=total), len(starts) == 1 or self._data._is_one_log
        if is_continuing(lengths, bool(rows["done"].any()), self._learner.discount, is_one_log):
            starts = subsample(total, _MOST_STARTS, np.random.default_rng(0))
        return rows["s1"][starts]

    def _act(self, states: Tensor) -> np.ndarray:
        if isinstance(self._policy, GreedyPolicy):
            self._policy.reset()  # The rows continue no earlier ones.
        with torch.no_grad():
            return self._actions("the policy's actions", self._policy(states.to(self._device)), len(states))

    def _actions(self, name: str, value: Values, length: int) -> np.ndarray:
        given = floats(value)
        actions = checked_rows(name, given[:, None] if given.ndim == 1 else given, self._data.action_dim, count=length)
        if self._choices is not None and not self._choices.contains(actions).all():
            raise ValueError(f"Not all of {name} are in {self._choices.space}.")
        return actions

    def _encoded(self, actions: np.ndarray) -> np.ndarray:
        return actions if self._choices is None else self._choices.from_env(actions)

    def _columns(self, batch: dict[str, Tensor]) -> dict[str, np.ndarray]:
        names = {"obs": "s1", "reward": "reward", "next_obs": "s2", "terminated": "done"}
        return {new: floats(batch[old]) for new, old in names.items()} | {"action": self._encoded(floats(batch["a1"]))}
