"""The agent: it acts, stores what it is shown, and learns when it is told to."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ding_like.agents.rainbow.config import AgentConfig
from ding_like.agents.rainbow.learner import AsModel, Learner
from ding_like.agents.rainbow.logging_client import LoggingClient
from ding_like.agents.rainbow.replay import Replay
from ding_like.utils.tree import are_arrays, tree_map


class Agent:
    """Inputs are arrays or tensors, and are never changed. In a mask, true means legal.

    Args:
        network: Builds a module that gives values [B, A] or, if distributional, probabilities [B, A, n_atoms].
        optimizer: Builds a torch optimiser from the network's parameters.
        replay_init_lazily: Changes nothing: replay takes its memory only as rows arrive.
    """

    def __init__(
        self,
        config: AgentConfig,
        network: Callable[[], nn.Module],
        optimizer: Callable[..., torch.optim.Optimizer] | None = None,
        inference_mode: bool = False,
        replay_init_lazily: bool = True,
    ) -> None:
        if not config.state_shape or not config.action_space_size:
            raise ValueError("Set config.state_shape and config.action_space_size.")
        if config.use_distributional and not config.v_min < config.v_max:
            raise ValueError("config.v_min must be below config.v_max. Let them span the discounted returns.")
        if optimizer is None and not inference_mode:
            raise ValueError("An agent that learns needs an optimizer, such as Factory(torch.optim.Adam, lr=1e-4).")
        if isinstance(network, nn.Module):
            raise TypeError("network must build a module when called. Pass its class, or Factory(cls, ...).")
        self._config, self._settings, self._factory = config, config.model_copy(), network
        self._device = torch.device(config.network_device)
        self._model = AsModel(network(), config)
        self._training: tuple[Learner, Replay] | None = None
        if optimizer is not None and not inference_mode:
            self._training = Learner(config, self._model, network, optimizer), Replay(config)
        self._model.to(self._device)
        self.logging_client: LoggingClient | None = None
        self.discount_factor = config.discount_factor
        """The weight of the next state's value. For rows of n steps, set it to gamma ** n."""

    @property
    def config(self) -> AgentConfig:
        return self._config

    @property
    def model_factory(self) -> Callable[[], nn.Module]:
        return self._factory

    @property
    def model_instance(self) -> nn.Module:
        """The online network. Its mode is yours to set: `eval()` turns noisy layers off."""
        return self._model.network

    def set_logging_client(self, client: LoggingClient | None) -> None:
        self.logging_client = client

    def inference_mode(self) -> "Agent":
        """Return an agent that shares this one's network, and can only act."""
        twin = copy.copy(self)
        twin._training = None
        return twin

    def buffer_size(self) -> int:
        return 0 if self._training is None else len(self._training[1].ring)

    def q_values(self, states: Any, action_masks: Any) -> Tensor:
        """Return the action values on the CPU, [B, A], with -inf where an action is illegal."""
        states = _rows("states", states, np.float32, None, *self._settings.state_shape)
        masks = _rows("action_masks", action_masks, bool, len(states), self._settings.action_space_size)
        with torch.no_grad():
            q = self._model(torch.from_numpy(states).to(self._device))["logit"].cpu()
        return q.masked_fill(torch.from_numpy(~masks), -torch.inf)

    def q_values_single(self, state: Any, action_mask: Any) -> Tensor:
        return self.q_values(_one(state), _one(action_mask))[0]

    def act(self, states: Any, action_masks: Any) -> Tensor:
        """Return the best legal actions on the CPU, [B]."""
        q = self.q_values(states, action_masks)
        if not (legal := _array(action_masks).any(1)).all():
            raise ValueError(f"Row {int(legal.argmin())} of action_masks allows no action. True means legal.")
        return q.argmax(1)

    def act_single(self, state: Any, action_mask: Any) -> int:
        return int(self.act(_one(state), _one(action_mask)))

    def observe(
        self,
        states: Any,
        actions: Any,
        rewards: Any,
        terminals: Any,
        next_states: Any,
        next_action_masks: Any,
        errors: Any,
    ) -> None:
        """Store transitions. `errors` are their priorities, one for each or one for all; NaN lets the agent choose."""
        replay, shape, choices = self._learning()[1], self._settings.state_shape, self._settings.action_space_size
        count = len(states := _rows("states", states, np.float32, None, *shape))
        chosen, errors = _rows("actions", actions, np.float64, count), _array(errors).astype(np.float64).ravel()
        if not np.isin(chosen, range(choices)).all():
            raise ValueError(f"actions must be whole numbers from 0 to {choices - 1}.")
        if len(errors) not in (1, count) or np.isinf(errors).any():
            raise ValueError(f"errors must be one number or {count}, each finite or NaN.")
        rows = {
            "obs": states,
            "action": chosen.astype(np.int64),
            "reward": _rows("rewards", rewards, np.float32, count),
            "terminated": _rows("terminals", terminals, bool, count),
            "next_obs": _rows("next_states", next_states, np.float32, count, *shape),
            "next_mask": _rows("next_action_masks", next_action_masks, bool, count, choices),
        }
        if not (rows["terminated"] | rows["next_mask"].any(1)).all():
            raise ValueError("next_action_masks allows no action in a row that is not terminal. True means legal.")
        if count:
            replay.add(rows, np.broadcast_to(errors, count))

    def observe_single(
        self, state: Any, action: Any, reward: Any, terminal: Any, next_state: Any, next_action_mask: Any, error: Any
    ) -> None:
        self.observe(*map(_one, (state, action, reward, terminal, next_state, next_action_mask, error)))

    def train_step(self) -> None:
        """Draw a batch, and update the network and the rows' priorities."""
        learner, replay = self._learning()
        if not len(replay.ring):
            raise RuntimeError("The replay buffer is empty. Call observe first.")
        slots, rows = replay.draw(self._settings.batch_size, self._settings.beta_at(learner.steps))
        rows["discount"] = np.float32(self.discount_factor) * ~rows.pop("terminated")
        on_host = self._device.type == "cpu" and are_arrays(rows.values())
        batch = rows if on_host else tree_map(lambda column: torch.as_tensor(column, device=self._device), rows)
        batch["obs"] = {"observation": batch["obs"]}
        batch["next_obs"] = {"observation": batch["next_obs"], "action_mask": batch.pop("next_mask")}
        output = learner.update(batch)
        replay.update(slots, output["error"])
        if (client := self.logging_client) is not None:
            client.log("RainbowAgent/Loss", output["loss"])
            client.log("RainbowAgent/Max error", replay.new_priority)
            for norm in output["norms"]:
                client.log("RainbowAgent/Gradient norm", norm)

    def _learning(self) -> tuple[Learner, Replay]:
        if self._training is None:
            raise RuntimeError("This agent is in inference mode, and can only act. Use the one that it came from.")
        return self._training


def _array(value: Any) -> np.ndarray:
    return value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)


def _one(value: Any) -> np.ndarray:
    return _array(value)[None]


def _rows(name: str, value: Any, dtype: Any, count: int | None, *shape: int) -> np.ndarray:
    """Return a checked copy, [count, *shape]. One number a row may come as a column."""
    array = _array(value).astype(dtype)
    if not shape and array.shape[1:] == (1,):
        array = array[:, 0]
    if array.ndim == 0 or array.shape[1:] != shape or count not in (None, len(array)):
        raise ValueError(f"{name} must have shape {('B' if count is None else count, *shape)}, but has {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or inf.")
    return array
