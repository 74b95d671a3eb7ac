"""The agent: it acts, stores what it is shown, and learns when it is told to."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from ding_like.agents.arrays import Values, as_array, checked_rows
from ding_like.agents.rainbow.config import AgentConfig
from ding_like.agents.rainbow.learner import Learner, NetworkAdapter
from ding_like.agents.rainbow.logging_client import LoggingClient
from ding_like.agents.rainbow.replay import Replay
from ding_like.utils.tree import are_arrays, tree_map


class Agent:
    """A Rainbow agent that acts, stores transitions and learns when your loop tells it to.

    Inputs are arrays or tensors, and are never changed. In an action mask, true means legal.

    Args:
        config: The settings.
        network: Builds a module that returns values [B, A] or, if distributional, probabilities [B, A, n_atoms].
            Dueling and noisy layers are up to that module: see `networks.NoisyLinear`.
        optimizer: Builds a torch optimiser from the network's parameters.
        inference_mode: Build an agent that can only act.
        replay_init_lazily: Has no effect. The buffer always allocates memory as rows arrive.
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
        self._model = NetworkAdapter(network(), config)
        self._training: tuple[Learner, Replay] | None = None
        if optimizer is not None and not inference_mode:
            self._training = Learner(config, self._model, network, optimizer), Replay(config)
        self._model.to(self._device)
        self.logging_client: LoggingClient | None = None
        self.discount_factor = config.discount_factor
        """The weight of the next state's value. For rows of n steps, set it to gamma ** n."""

    @property
    def config(self) -> AgentConfig:
        """The config that the agent was built with."""
        return self._config

    @property
    def model_factory(self) -> Callable[[], nn.Module]:
        """The `network` argument."""
        return self._factory

    @property
    def model_instance(self) -> nn.Module:
        """The online network. Call its `eval()` to turn noisy layers off. The target network is always in that mode."""
        return self._model.network

    def set_logging_client(self, client: LoggingClient | None) -> None:
        """Have each update call `client.log(name, value)`.

        The names are `RainbowAgent/Loss`, `RainbowAgent/Max error` and, with clipping, `RainbowAgent/Gradient norm`.
        """
        self.logging_client = client

    def inference_mode(self) -> "Agent":
        """Return an agent that shares this one's network, and can only act."""
        shared = copy.copy(self)
        shared._training = None
        return shared

    def buffer_size(self) -> int:
        """Return the number of stored transitions."""
        return 0 if self._training is None else len(self._training[1].ring)

    def q_values(self, states: Values, action_masks: Values) -> Tensor:
        """Return the action values on the CPU, [B, A], with -inf where an action is illegal."""
        states = checked_rows("states", states, *self._settings.state_shape)
        choices = self._settings.action_space_size
        masks = checked_rows("action_masks", action_masks, choices, count=len(states), dtype=bool)
        with torch.no_grad():
            q = self._model(torch.from_numpy(states).to(self._device))["logit"].cpu()
        return q.masked_fill(torch.from_numpy(~masks), -torch.inf)

    def q_values_single(self, state: Values, action_mask: Values) -> Tensor:
        """Like `q_values`, for one state."""
        return self.q_values(_as_row(state), _as_row(action_mask))[0]

    def act(self, states: Values, action_masks: Values) -> Tensor:
        """Return the best legal actions on the CPU, [B]."""
        q = self.q_values(states, action_masks)
        if not (legal := as_array(action_masks).any(1)).all():
            raise ValueError(f"Row {int(legal.argmin())} of action_masks allows no action. True means legal.")
        return q.argmax(1)

    def act_single(self, state: Values, action_mask: Values) -> int:
        """Return the best legal action for one state."""
        return int(self.act(_as_row(state), _as_row(action_mask)))

    def observe(
        self,
        states: Values,
        actions: Values,
        rewards: Values,
        terminals: Values,
        next_states: Values,
        next_action_masks: Values,
        errors: Values,
    ) -> None:
        """Store a batch of transitions.

        `errors` are their priorities: one for each, or one for all. NaN uses a slow average of the largest error in
        each update.
        """
        _, replay = self._learner_and_replay()
        shape, choices = self._settings.state_shape, self._settings.action_space_size
        count = len(states := checked_rows("states", states, *shape))
        chosen = checked_rows("actions", actions, count=count, dtype=np.float64)
        errors = as_array(errors, np.float64).ravel()
        if not np.isin(chosen, range(choices)).all():
            raise ValueError(f"actions must be whole numbers from 0 to {choices - 1}.")
        if len(errors) not in (1, count) or np.isinf(errors).any():
            raise ValueError(f"errors must be one number or {count}, each finite or NaN.")
        rows = {
            "obs": states,
            "action": chosen.astype(np.int64),
            "reward": checked_rows("rewards", rewards, count=count),
            "terminated": checked_rows("terminals", terminals, count=count, dtype=bool),
            "next_obs": checked_rows("next_states", next_states, *shape, count=count),
            "next_mask": checked_rows("next_action_masks", next_action_masks, choices, count=count, dtype=bool),
        }
        if not (rows["terminated"] | rows["next_mask"].any(1)).all():
            raise ValueError("next_action_masks allows no action in a row that is not terminal. True means legal.")
        if count:
            replay.add(rows, np.broadcast_to(errors, count))

    def observe_single(
        self,
        state: Values,
        action: Values,
        reward: Values,
        terminal: Values,
        next_state: Values,
        next_action_mask: Values,
        error: Values,
    ) -> None:
        """Like `observe`, for one transition."""
        self.observe(*map(_as_row, (state, action, reward, terminal, next_state, next_action_mask, error)))

    def train_step(self) -> None:
        """Draw a batch, and update the network and the rows' priorities."""
        learner, replay = self._learner_and_replay()
        if not len(replay.ring):
            raise RuntimeError("The replay buffer is empty. Call observe first.")
        slots, rows = replay.draw(self._settings.batch_size, self._settings.beta_at(learner.steps))
        rows["discount"] = np.float32(self.discount_factor) * ~rows.pop("terminated")
        on_cpu = self._device.type == "cpu" and are_arrays(rows.values())
        batch = rows if on_cpu else tree_map(lambda column: torch.as_tensor(column, device=self._device), rows)
        batch["obs"] = {"observation": batch["obs"]}
        batch["next_obs"] = {"observation": batch["next_obs"], "action_mask": batch.pop("next_mask")}
        output = learner.update(batch)
        replay.update(slots, output["error"])
        metrics = {"Loss": output["loss"], "Max error": replay.new_priority, "Gradient norm": output["norm"]}
        self._log({f"RainbowAgent/{name}": value for name, value in metrics.items() if value is not None})

    def _log(self, metrics: dict[str, float]) -> None:
        if self.logging_client is not None:
            for name, value in metrics.items():
                self.logging_client.log(name, value)

    def _learner_and_replay(self) -> tuple[Learner, Replay]:
        if self._training is None:
            raise RuntimeError("This agent is in inference mode, and can only act. Use the one that it came from.")
        return self._training


def _as_row(value: Values) -> np.ndarray:
    return as_array(value)[None]
