"""The agent's network and optimiser, put into the pipeline's Rainbow policy."""

import math
from collections.abc import Callable
from typing import Any, Self

import torch
from gymnasium import spaces
from torch import Tensor, nn

from ding_like.agents.rainbow.config import AgentConfig
from ding_like.executor.choice import WORTH_COMPILING
from ding_like.executor.compiled import CompiledExecutor
from ding_like.executor.eager import Executor
from ding_like.policy.optim import frozen_copy, move_target
from ding_like.policy.rainbow import RainbowDQNPolicy
from ding_like.utils.torch_internals import flatten, scale_each_
from ding_like.utils.tree import to_arrays


class NetworkAdapter(nn.Module):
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


class _GradientStep(nn.Module):
    """The half of an update that an executor can trace. The other half is the user's optimiser."""

    def __init__(self, policy: RainbowDQNPolicy, trained: list[nn.Parameter]) -> None:
        super().__init__()
        self.policy, self.trained, self.device = policy, trained, policy.device

    @property
    def model(self) -> nn.Module:
        return self.policy.model

    def train(self, mode: bool = True) -> Self:
        return self  # The network's mode is its user's.

    def update(self, batch: dict[str, Any], in_training_mode: bool) -> dict[str, Any]:
        """Return the loss, each row's error, and the gradients that exist, by their index. Each mode has its trace."""
        output = self.policy.td_loss(batch)
        active = {str(index): parameter for index, parameter in enumerate(self.trained) if parameter.requires_grad}
        grads = torch.autograd.grad(output["total_loss"], list(active.values()), allow_unused=True)
        found = {index: torch.atleast_1d(grad) for index, grad in zip(active, grads, strict=True) if grad is not None}
        return {"loss": output["total_loss"], "error": output["priority"], "grads": found}


class Learner:
    """Takes the gradients of the policy's loss through an executor, and hands them to the user's optimiser."""

    def __init__(
        self,
        config: AgentConfig,
        model: NetworkAdapter,
        network: Callable[[], nn.Module],
        optimizer: Callable[..., torch.optim.Optimizer],
    ) -> None:
        learn = {"double": config.use_double, "loss": "huber" if config.huber_loss else "mse"}
        self.policy = policy = RainbowDQNPolicy({"version": 1, "learn": learn}, model)
        modes = {module: module.training for module in model.modules()}
        parts = {"observation": spaces.Box(-math.inf, math.inf, config.state_shape)}
        mask = {"action_mask": spaces.MultiBinary(config.action_space_size)}
        policy.model_config["obs_shape"] = list(config.state_shape)
        policy.bind(spaces.Dict(parts | mask), spaces.Discrete(config.action_space_size))  # type: ignore[operator]
        for module, mode in modes.items():
            module.training = mode
        policy.target_model = frozen_copy(NetworkAdapter(network(), config))
        policy.device = torch.device(config.network_device)
        policy.to(policy.device)
        move_target(policy.target_model, model)
        del policy.optimizer
        self._trained = [parameter for parameter in model.network.parameters() if parameter.requires_grad]
        self._optimizer, self._max_norm = optimizer(self._trained), config.gradient_norm
        self._gradients, self.executor = _GradientStep(policy, self._trained), _executor_for(config, policy.device)
        _use_fast_kernels(self._optimizer, may_round_differently=self.executor.traces)
        self._network, self._period, self.steps = model.network, config.target_update_steps, 0

    def update(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Learn from arrays or tensors. Return `loss`, each row's `error`, and the gradient's `norm`, if clipping."""
        mode = {"in_training_mode": self._network.training}
        output = self.executor.run(self._gradients, "update", (batch,), mode, True)
        if not math.isfinite(output["loss"]):
            raise RuntimeError(f"The loss is {output['loss']}. Lower the learning rate, or scale states and rewards.")
        grads = {int(index): torch.as_tensor(grad) for index, grad in output["grads"].items()}
        norm = self._clip(list(grads.values())) if self._max_norm > 0 else None
        for index, parameter in enumerate(self._trained):
            grad = grads.get(index)
            parameter.grad = grad if grad is None or parameter.ndim else grad[0]
        self._optimizer.step()
        self.steps += 1
        if self.steps % self._period == 0:
            self.policy.move_target_by(1)
        return {"loss": output["loss"], "error": to_arrays(output["error"]), "norm": norm}

    def _clip(self, grads: list[Tensor]) -> float:
        """What `clip_grad_norm_` does, in a fraction of its calls."""
        norm: float = torch.linalg.vector_norm(flatten(grads)).item()
        if norm > self._max_norm:
            scale_each_(grads, self._max_norm / (norm + 1e-6))
        return norm


def _use_fast_kernels(optimizer: torch.optim.Optimizer, may_round_differently: bool) -> None:
    """By default, torch loops over the parameters in Python on the CPU."""
    fuses = may_round_differently and type(optimizer) in (torch.optim.Adam, torch.optim.AdamW)
    for group in optimizer.param_groups:
        if group.get("foreach", False) is None and not (group.get("fused") or group.get("differentiable")):
            # The fused kernel needs contiguous floats.
            is_plain = all(each.is_floating_point() and each.is_contiguous() for each in group["params"])
            group["fused" if fuses and is_plain and group["fused"] is None else "foreach"] = True


def _executor_for(config: AgentConfig, device: torch.device) -> Executor:
    if config.executor == "eager" or device.type != "cpu":
        return Executor()
    return CompiledExecutor(eager_calls=WORTH_COMPILING if config.executor == "auto" else 0)
