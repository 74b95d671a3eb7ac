"""The agent's network and optimiser, put into the pipeline's Rainbow policy."""

import math
from collections.abc import Callable
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from ding_like.agents.rainbow.config import AgentConfig
from ding_like.policy.optim import frozen_copy, move_target
from ding_like.policy.rainbow import RainbowDQNPolicy


class AsModel(nn.Module):
    """Gives a network's values or probabilities under the keys that the policy reads."""

    support: Tensor
    noise_size = 0  # Noisy layers draw their own here, as the network's mode is its user's.

    def __init__(self, network: nn.Module, config: AgentConfig) -> None:
        super().__init__()
        self.network, self.distributional = network, config.use_distributional
        self.shape = (config.action_space_size, *([config.n_atoms] if self.distributional else []))
        self.register_buffer("support", torch.linspace(config.v_min, config.v_max, config.n_atoms))

    def forward(self, states: Tensor) -> dict[str, Tensor]:
        output = self.network(states)
        if output.shape != (len(states), *self.shape):
            raise ValueError(
                f"The network gives {tuple(output.shape)}, but the config needs {(len(states), *self.shape)}. "
                "Give both the same number of actions, use_distributional and n_atoms."
            )
        return (
            {"logit": (output * self.support).sum(2), "distribution": output}
            if self.distributional
            else {"logit": output}
        )


class _UsersOptimizer(nn.Module):
    def __init__(self, optimizer: torch.optim.Optimizer, trained: list[nn.Parameter], max_norm: float) -> None:
        super().__init__()
        self.optimizer, self.trained, self.max_norm = optimizer, trained, max_norm
        self.norms: list[float] = []
        for group in optimizer.param_groups:
            # Left to choose, torch loops over the parameters in Python on the CPU. The results are the same.
            if group.get("foreach", False) is None and not (group.get("fused") or group.get("differentiable")):
                group["foreach"] = True

    def step(self, loss: Tensor) -> None:
        if not math.isfinite(loss.item()):
            raise RuntimeError(f"The loss is {loss.item()}. Lower the learning rate, or scale states and rewards.")
        self.optimizer.zero_grad()
        loss.backward()
        if self.max_norm > 0:
            self._clip([parameter.grad for parameter in self.trained if parameter.grad is not None])
        self.optimizer.step()

    def _clip(self, grads: list[Tensor]) -> None:
        """What `clip_grad_norm_` does, in a fraction of its calls."""
        self.norms[:] = [norm := torch.linalg.vector_norm(torch._C._nn.flatten_dense_tensors(grads)).item()]
        if norm > self.max_norm:
            torch._foreach_mul_(grads, self.max_norm / (norm + 1e-6))


class Learner:
    """Runs the policy's `update` directly, which leaves the network's mode to its user."""

    def __init__(
        self, config: AgentConfig, model: AsModel, network: Callable[[], nn.Module], optimizer: Callable[..., Any]
    ) -> None:
        learn = {"double": config.use_double, "loss": "huber" if config.huber_loss else "mse"}
        self.policy = policy = RainbowDQNPolicy({"learn": learn}, model)
        modes = {module: module.training for module in model.modules()}
        parts = {"observation": spaces.Box(-math.inf, math.inf, config.state_shape)}
        mask = {"action_mask": spaces.MultiBinary(config.action_space_size)}
        policy.model_config["obs_shape"] = list(config.state_shape)
        policy.bind(spaces.Dict(parts | mask), spaces.Discrete(config.action_space_size))  # type: ignore[operator]
        for module, mode in modes.items():
            module.training = mode
        policy.target_model = frozen_copy(AsModel(network(), config))
        policy.device = torch.device(config.network_device)
        policy.to(policy.device)
        move_target(policy.target_model, model)
        trained = [parameter for parameter in model.network.parameters() if parameter.requires_grad]
        self._optimizer = _UsersOptimizer(optimizer(trained), trained, config.gradient_norm)
        policy.optimizer = self._optimizer  # type: ignore[assignment]
        self._period, self.steps = config.target_update_steps, 0

    def update(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Learn from tensors. Return `loss`, each row's `error`, and `norms`: the gradient's, if clipping."""
        with torch.enable_grad():
            output = self.policy.update(batch)
        self.steps += 1
        if self.steps % self._period == 0:
            move_target(self.policy.target_model, self.policy.model)
        return {
            "loss": output["total_loss"].item(),
            "error": output["priority"].numpy(force=True),
            "norms": self._optimizer.norms,
        }
