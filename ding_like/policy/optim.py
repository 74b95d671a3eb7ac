"""Optimiser, scheduled values and target networks, with all their state in tensors so that a step can be traced."""

import copy
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from ding_like.config.schema import Schedule
from ding_like.utils.errors import ConfigError


class Scheduled(nn.Module):
    """A setting that is a constant or a schedule. Steps read `value`; the host prelude moves it."""

    value: Tensor

    def __init__(self, setting: float | Schedule) -> None:
        super().__init__()
        self.setting = setting
        self.current = setting.start if isinstance(setting, Schedule) else setting
        # Not saved: it follows from the config and the step count, so a rate overridden on resuming takes effect.
        self.register_buffer("value", torch.tensor(float(self.current)), persistent=False)

    def move_to(self, env_step: int, max_env_step: int | None) -> None:
        if isinstance(self.setting, Schedule):
            self.current = self.setting.at(env_step, max_env_step)
            self.value.fill_(self.current)


class Adam(nn.Module):
    """Adam (Kingma and Ba, 2015) over the trainable ones of `parameters`, with the moments in two flat tensors."""

    step_count: Tensor
    first_moment: Tensor
    second_moment: Tensor
    first_correction: Tensor
    second_correction: Tensor

    def __init__(
        self,
        parameters: Iterable[Tensor],
        learning_rate: float | Schedule,
        *,
        max_grad_norm: float | None = None,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        super().__init__()
        self.trained = [parameter for parameter in parameters if parameter.requires_grad]
        if not self.trained:
            raise ConfigError("The model has no trainable parameters. Assign its layers as attributes of the module.")
        self.sizes = [parameter.numel() for parameter in self.trained]
        self.rate, self.max_grad_norm, self.betas, self.eps = Scheduled(learning_rate), max_grad_norm, betas, eps
        self.register_buffer("step_count", torch.zeros((), dtype=torch.int64))
        for name in ("first", "second"):
            self.register_buffer(f"{name}_moment", torch.zeros(sum(self.sizes)))
            self.register_buffer(f"{name}_correction", torch.zeros(()))

    def step(self, loss: Tensor) -> None:
        """Differentiate `loss` and update the parameters. No `.grad` is touched, and a frozen one stands still."""
        active = [parameter for parameter in self.trained if parameter.requires_grad]
        found = iter(torch.autograd.grad(loss, active, materialize_grads=True) if active else ())
        grads = [next(found) if parameter.requires_grad else torch.zeros_like(parameter) for parameter in self.trained]
        with torch.no_grad():
            grad = torch.cat([part.reshape(-1) for part in grads])
            if self.max_grad_norm is not None:
                grad = grad * (self.max_grad_norm / (torch.linalg.vector_norm(grad) + 1e-6)).clamp(max=1)
            beta1, beta2 = self.betas
            self.step_count.add_(1)
            self.first_moment.lerp_(grad, 1 - beta1)
            self.second_moment.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
            # 1 - beta ** t as a recurrence, which is cheaper and more accurate in float32 than the power.
            self.first_correction.mul_(beta1).add_(1 - beta1)
            self.second_correction.mul_(beta2).add_(1 - beta2)
            deviation = (self.second_moment / self.second_correction).sqrt_().add_(self.eps)
            change = self.first_moment * (self.rate.value / self.first_correction) / deviation
            for parameter, part in zip(self.trained, change.split(self.sizes), strict=True):
                if parameter.requires_grad:
                    parameter.sub_(part.view_as(parameter))


def frozen_copy(model: nn.Module) -> nn.Module:
    return copy.deepcopy(model).requires_grad_(False).eval()


@torch.no_grad()
def move_target(target: nn.Module, source: nn.Module, share: float = 1.0) -> None:
    """Move a target's weights `share` of the way to the source's. Buffers, such as batch statistics, are copied."""
    for ours, theirs in zip(target.parameters(), source.parameters(), strict=True):
        if share == 1:
            ours.copy_(theirs)
        else:
            ours.lerp_(theirs, share)
    for our_buffer, their_buffer in zip(target.buffers(), source.buffers(), strict=True):
        our_buffer.copy_(their_buffer)
