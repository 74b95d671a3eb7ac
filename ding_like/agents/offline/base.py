"""What every offline agent is: the order of its hooks, its step count and its metrics."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from easydict import EasyDict
from gymnasium import spaces
from torch import Tensor, nn

from ding_like.agents.arrays import Device, new_seed
from ding_like.agents.offline.arguments import Spaces, as_device, count, fraction, section
from ding_like.agents.offline.optimizers import name_and_rate, torch_optimizer
from ding_like.agents.offline.replay import ReplayBuffer, as_buffer
from ding_like.policy.optim import move_target
from ding_like.utils.errors import ConfigError, DataError

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

Stem = str | os.PathLike[str]


class BaseAgentModule(nn.Module, ABC):
    """Holds all of an agent's networks, so that one `state_dict` has them. `modules` is kept as `_net_modules`."""

    def __init__(self, modules: object) -> None:
        super().__init__()
        self._net_modules: Any = modules
        self._build_modules()

    @abstractmethod
    def _build_modules(self) -> None:
        """Call the factories, and assign the networks as attributes."""


class BaseAgent(ABC):
    """The base class of the offline agents, with the arguments that they all take.

    Args:
        env: Supplies the spaces. Without it they come from `train_data`, and unknown action bounds from the range of
            its actions.
        model_params: For each role, `[widths]` or `[widths, count]`. A role that you leave out keeps its default.
        optimizers: For each role, `[name, learning rate]`. The names are `adam`, `adamw`, `sgd`, `rmsprop`, `adagrad`,
            `adadelta`, `adamax`, `nadam`, `radam` and `asgd`.
        train_data: A `ReplayBuffer`, a `Dataset`, or an object with one as `.data`. An agent that only acts needs none.
        batch_size: Rows in a batch. They are drawn uniformly, with replacement.
        weight_decays: The L2 term of each network's optimiser.
        update_freq: Only one in this many of the algorithm's target updates is made.
        update_rate: The fraction by which a target network moves.
        discount: The discount factor.
        empty_dataset: The buffer for generated transitions. By default H2O keeps 1,000,000, and DMIL as many as the
            data has.
        device: The torch device. The default is the CPU.

    ### Writing your own agent

    To change a built-in agent, override `_get_train_batch()` or `_optimize_step(batch)`. To write a new one, subclass
    `BaseAgent`. It stores each argument with a leading underscore, along with `_s_dim`, `_a_dim`, `_a_min` and
    `_a_max`. It calls the hooks in the order of this example. `_init_vars`, which follows `_build_fns`, and
    `_get_train_batch` are optional. In the last line, `env` is a Gymnasium env and `data` a `ReplayBuffer`.

    ```python
    import torch

    from ding_like.agents.offline import BaseAgent, BaseAgentModule


    class Networks(BaseAgentModule):
        def _build_modules(self):
            self.actor = self._net_modules["actor"]()


    class LinearAgent(BaseAgent):
        def _get_modules(self):
            return {"actor": lambda: torch.nn.Linear(self._s_dim, self._a_dim)}

        def _build_fns(self):
            self.networks = Networks(self._modules).to(self._device)

        def _build_optimizers(self):
            self.optimizer = self._make_optimizer("p", self.networks.parameters())

        def _build_test_policies(self):
            self._test_policies["main"] = torch.no_grad()(self.networks.actor.forward)

        def _optimize_step(self, batch):
            loss = (self.networks.actor(batch["s1"]) - batch["a1"]).square().mean()
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            return {"loss": loss}

        def save(self, ckpt_name):
            states = self.networks.state_dict(), self.optimizer.state_dict()
            torch.save([*states, self._global_step], f"{ckpt_name}.pth")

        def restore(self, ckpt_name):
            networks, optimizer, self._global_step = torch.load(f"{ckpt_name}.pth")
            self.networks.load_state_dict(networks)
            self.optimizer.load_state_dict(optimizer)


    LinearAgent(env, {}, {"p": ["sgd", 0.01]}, data).train_step()
    ```

    `_update_target_fns(source, target)` moves a target network by `update_rate` when `update_freq` divides
    `global_step`. Batches are drawn with the NumPy generator `_rng`. Save its state too for an exact resume.
    """

    def __init__(
        self,
        env: object = None,
        model_params: object = None,
        optimizers: object = None,
        train_data: object = None,
        batch_size: int = 64,
        weight_decays: float = 0.0,
        update_freq: int = 1,
        update_rate: float = 0.005,
        discount: float = 0.99,
        empty_dataset: ReplayBuffer | None = None,
        device: Device = None,
    ) -> None:
        self._env: Any = env
        self._device, self._weight_decays = as_device(device), weight_decays
        self._model_params = EasyDict(section("model_params", model_params))
        self._optimizers = EasyDict(section("optimizers", optimizers))
        self._batch_size, self._update_freq = count("batch_size", batch_size), count("update_freq", update_freq)
        self._update_rate, self._discount = fraction("update_rate", update_rate), fraction("discount", discount)
        self._train_data = None if train_data is None else as_buffer("train_data", train_data)
        if not isinstance(empty_dataset, ReplayBuffer | None):
            raise TypeError(f"empty_dataset must be a ReplayBuffer, not {type(empty_dataset).__name__}.")
        if empty_dataset is not None and empty_dataset is self._train_data:
            raise ConfigError("empty_dataset is train_data, which generated rows would overwrite. Give a new buffer.")
        self._empty_dataset = empty_dataset
        if env is None and self._train_data is None:
            raise ConfigError("The agent has no source for its spaces. Give it an env, or train_data.")
        self._use_spaces(self._data()._find_spaces() if env is None else Spaces.of(env))
        for name, buffer in {"train_data": self._train_data, "empty_dataset": empty_dataset}.items():
            if buffer is not None:
                buffer._require_dims(name, self._s_dim, self._a_dim)
        self._rng = np.random.default_rng(new_seed())
        self._global_step = 0
        self._train_info: dict[str, float] = {}
        self._test_policies: dict[str, Any] = {}
        self._modules = self._get_modules()
        self._build_fns()
        self._init_vars()
        self._build_optimizers()
        self._build_test_policies()

    def _use_spaces(self, found: Spaces) -> None:
        self._observation_space, self._action_space = found
        self._s_dim, self._a_dim = found.dims
        if isinstance(box := self._action_space, spaces.Box):
            self._a_min, self._a_max = (torch.tensor(x, device=self._device).float() for x in (box.low, box.high))

    # Hooks, in the order of their calls.

    @abstractmethod
    def _get_modules(self) -> Any:
        """Return the networks' factories, which are kept as `_modules`."""

    @abstractmethod
    def _build_fns(self) -> None:
        """Build the networks, as a `BaseAgentModule`."""

    def _init_vars(self) -> None:  # noqa: B027 (it is optional)
        """Create any other training state."""

    @abstractmethod
    def _build_optimizers(self) -> None: ...

    @abstractmethod
    def _build_test_policies(self) -> None:
        """Set `_test_policies['main']`."""

    def _get_train_batch(self) -> dict[str, Tensor]:
        return self._draw(self._data(), self._batch_size)

    @abstractmethod
    def _optimize_step(self, batch: dict[str, Tensor]) -> Mapping[str, Any]:
        """Update the networks, and return metrics."""

    # For the hooks.

    def _data(self) -> ReplayBuffer:
        if self._train_data is None:
            raise DataError("This agent has no train_data, and can only act. To train, build it with data.")
        return self._train_data

    def _draw(self, buffer: ReplayBuffer, size: int) -> dict[str, Tensor]:
        """Draw with the agent's own stream, so that others who use the buffer do not change its run."""
        batch = buffer._draw(size, self._rng)
        return batch if buffer._device == self._device else {key: x.to(self._device) for key, x in batch.items()}

    def _make_optimizer(self, role: str, parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
        name, rate = name_and_rate(f"optimizers.{role}", self._optimizers.get(role))
        return torch_optimizer(name, parameters, float(rate), self._weight_decays)

    def _update_target_fns(self, source: nn.Module, target: nn.Module) -> None:
        """Call this once in a step for each pair. It does nothing unless `update_freq` divides `global_step`."""
        if self._global_step % self._update_freq == 0:
            move_target(target, source, self._update_rate)

    # For users.

    @property
    def global_step(self) -> int:
        """The number of updates so far."""
        return self._global_step

    @property
    def test_policies(self) -> dict[str, Callable[..., Any]]:
        """`test_policies["main"]` maps a state, or a batch of states, to deterministic actions in the env's units.

        Arrays give arrays, and tensors give tensors.
        """
        return self._test_policies

    def train_step(self) -> None:
        """Draw a batch, and update."""
        self._record_step(self._optimize_step(self._get_train_batch()))

    def train_steps(self, steps: int) -> None:
        """Take `steps` updates. The result is that of a loop over `train_step`, with less Python overhead."""
        for _ in range(count("steps", steps, 0)):
            self.train_step()

    def _record_step(self, metrics: Mapping[str, Any]) -> None:
        for key, value in metrics.items():
            if type(value) is float:
                self._train_info[key] = value
            elif (number := torch.as_tensor(value)).numel() == 1:
                self._train_info[key] = float(number.item())
        self._global_step += 1

    def print_train_info(self) -> None:
        """Log the latest metrics to the logger `ding_like`, at the level INFO."""
        metrics = "".join(f"; {key} {value:.4g}" for key, value in self._train_info.items())
        logging.getLogger("ding_like").info("Step %d%s", self._global_step, metrics)

    def write_train_summary(self, summary_writer: "SummaryWriter") -> None:
        """Call `summary_writer.add_scalar(key, value, global_step)` for each of the latest metrics."""
        for key, value in self._train_info.items():
            summary_writer.add_scalar(key, value, self._global_step)

    @abstractmethod
    def save(self, ckpt_name: Stem) -> None:
        """Write all training state to `ckpt_name + '.pth'`."""

    @abstractmethod
    def restore(self, ckpt_name: Stem) -> None:
        """Load what `save` wrote."""
