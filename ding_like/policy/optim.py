"""Optimiser, scheduled values and target networks, with all their state in tensors so that a step can be traced."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice
from operator import attrgetter
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ding_like.config.schema import Schedule
from ding_like.policy.data_parallel import DataParallelGroup
from ding_like.utils.copying import copy_model
from ding_like.utils.errors import ConfigError
from ding_like.utils.torch_internals import being_traced, buffer, flatten, fused_adam, gradients, scale_each, submodule

__all__ = ["Adam", "frozen_copy", "move_target"]

_REQUIRES_GRAD, _DTYPE = attrgetter("requires_grad"), attrgetter("dtype")
_NEGLIGIBLE = 1e-36
ModuleT = TypeVar("ModuleT", bound=nn.Module)


class Scheduled(nn.Module):
    """A setting that is a constant or a schedule. Steps read `value`; `set_env_step` moves it between them."""

    value: Tensor = buffer()

    def __init__(self, setting: float | Schedule) -> None:
        super().__init__()
        self.setting = setting
        self.current = setting.start if isinstance(setting, Schedule) else setting
        # Not saved: it follows from the config and the step count, so a rate overridden on resuming takes effect.
        self.register_buffer("value", torch.tensor(float(self.current)), persistent=False)

    def at(self, env_step: int, max_env_step: int | None) -> float:
        return self.setting.at(env_step, max_env_step) if isinstance(self.setting, Schedule) else self.setting

    def move_to(self, env_step: int, max_env_step: int | None) -> None:
        if isinstance(self.setting, Schedule):
            self.current = self.at(env_step, max_env_step)
            self.value.fill_(self.current)


class Adam(nn.Module):
    """Adam (Kingma and Ba, 2015) over the trainable ones of `parameters`, with the moments in two flat tensors."""

    rate: Scheduled = submodule()
    step_count: Tensor = buffer()
    first_moment: Tensor = buffer()
    second_moment: Tensor = buffer()
    data_parallel: DataParallelGroup | None = None

    def __init__(
        self,
        parameters: Iterable[Tensor],
        learning_rate: float | Schedule,
        *,
        max_grad_norm: float | None = None,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        """`weight_decay` times each weight is added to its gradient, after clipping."""
        super().__init__()
        self.weight_decay = weight_decay
        self.trained = tuple(filter(_REQUIRES_GRAD, parameters))
        if not self.trained:
            raise ConfigError("The model has no trainable parameters. Assign its layers as attributes of the module.")
        self.sizes = tuple(parameter.numel() for parameter in self.trained)
        self.rate, self.max_grad_norm, self.betas, self.eps = Scheduled(learning_rate), max_grad_norm, betas, eps
        self.register_buffer("step_count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("first_moment", torch.zeros(sum(self.sizes)))
        self.register_buffer("second_moment", torch.zeros(sum(self.sizes)))
        self._moments: list[list[Tensor]] = []

    def __getattr__(self, name: str) -> Any:
        if name == "param_groups":
            raise AttributeError(
                "This Adam has no param_groups. To vary the rate, give it in the config as a schedule."
            )
        return super().__getattr__(name)

    def step(self, loss: Tensor) -> None:
        """Differentiate `loss` and update the parameters. No `.grad` is touched, and a frozen one is left as it is."""
        active = list(filter(_REQUIRES_GRAD, self.trained))
        self.descend(active, gradients(loss, active) if active else ())

    def descend(self, active: list[Tensor], grads: Sequence[Any]) -> None:
        """Take a step, given the gradients of the parameters that are not frozen. None stands for zeros."""
        trained = self.trained
        if len(grads) < len(trained) or type(None) in map(type, grads):
            found = dict(zip(active, grads, strict=True))
            grads = [torch.zeros_like(each) if found.get(each) is None else found[each] for each in trained]
        with torch.no_grad():
            if self.data_parallel is not None:
                grads = self.data_parallel.average(grads)
            self.step_count.add_(1)
            if not being_traced() and len(active) == len(trained) and self._fits_one_kernel():
                self._step_in_one_kernel(grads)
                return
            change = self._change(flatten(grads).to(self.first_moment.dtype))
            for parameter, part in zip(trained, change.split(self.sizes), strict=True):
                if parameter.requires_grad:
                    parameter.add_(part.view_as(parameter))

    def _change(self, grad: Tensor) -> Tensor:
        if self.max_grad_norm is not None:
            grad = grad * (self.max_grad_norm / (torch.linalg.vector_norm(grad) + 1e-6)).clamp(max=1)
        if self.weight_decay:
            grad = grad + self.weight_decay * flatten(self.trained)
        beta1, beta2 = self.betas
        self.first_moment.lerp_(grad, 1 - beta1)
        self.second_moment.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
        if grad.is_cpu:  # The moments of a dead unit would decay into denormals and stay, which slows a processor.
            for moment in (self.first_moment, self.second_moment):
                moment.masked_fill_(moment.abs() < _NEGLIGIBLE, 0)
        # 1 - beta ** t. On a GPU, Inductor computes an `exp` once, but would repeat a power for every weight.
        first, second = (1 - (self.step_count.double() * math.log(beta or 1e-30)).exp() for beta in self.betas)
        # The corrections go into the rate and eps, which spares a division for each weight.
        rate, eps = (self.rate.value * second.sqrt() / first).float(), (self.eps * second.sqrt()).float()
        return self.first_moment * -rate / self.second_moment.sqrt().add_(eps)

    def _fits_one_kernel(self) -> bool:
        """The kernel walks plain memory, and takes the moments parameter by parameter."""
        first, second = self.first_moment, self.second_moment
        if not self._moments or self._moments[0][0].data_ptr() != first.data_ptr():  # New, or moved to a device.
            self._moments = [
                list(map(Tensor.view_as, flat.split(self.sizes), self.trained)) for flat in (first, second)
            ]
        alike = {first.dtype}.issuperset(map(_DTYPE, self.trained))
        return fused_adam is not None and first.is_cpu and alike and all(map(Tensor.is_contiguous, self.trained))

    def _step_in_one_kernel(self, grads: Sequence[Tensor]) -> None:
        """The same, as torch's fused Adam does it."""
        if self.max_grad_norm is not None:
            norm = torch.linalg.vector_norm(flatten(grads)).item()
            if not (scale := self.max_grad_norm / (norm + 1e-6)) >= 1:
                grads = scale_each(grads, scale)
        first, second = self._moments
        assert fused_adam is not None
        fused_adam(
            *(self.trained, list(map(Tensor.contiguous, grads)), first, second),
            max_exp_avg_sqs=[],
            state_steps=[self.step_count] * len(grads),
            lr=self.rate.value.item(),
            beta1=self.betas[0],
            beta2=self.betas[1],
            weight_decay=self.weight_decay,
            eps=self.eps,
            amsgrad=False,
            maximize=False,
        )
        # The kernel does not, and autograd would then differentiate an earlier loss through the new weights.
        torch.autograd.graph.increment_version(self.trained)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_moments": []}


def step_together(loss: Tensor, *optimizers: Adam) -> None:
    """Step several optimisers on one loss, with one backward pass."""
    groups = [list(filter(_REQUIRES_GRAD, optimizer.trained)) for optimizer in optimizers]
    grads = iter(gradients(loss, [parameter for group in groups for parameter in group]))
    for optimizer, group in zip(optimizers, groups, strict=True):
        optimizer.descend(group, list(islice(grads, len(group))))


def frozen_copy(model: ModuleT) -> ModuleT:
    return copy_model(model).requires_grad_(False).eval()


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
