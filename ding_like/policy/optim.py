"""Optimisers, schedules and target networks for your own algorithm. Their state is in tensors, so they compile."""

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
from ding_like.utils.torch_internals import (
    being_traced,
    buffer,
    flatten,
    fused_adam,
    fused_adamw,
    gradients,
    scale_each,
    submodule,
)

__all__ = ["Adam", "Optimizer", "Scheduled", "frozen_copy", "move_target"]

_REQUIRES_GRAD, _DTYPE = attrgetter("requires_grad"), attrgetter("dtype")
_NEGLIGIBLE = 1e-36
ModuleT = TypeVar("ModuleT", bound=nn.Module)


class Scheduled(nn.Module):
    """A setting that is either a constant or a schedule. Read `value`, a tensor, in `update` or `act`.

    Make it an attribute of the policy, so that `Policy.set_env_step` keeps it up to date.
    """

    value: Tensor = buffer()

    def __init__(self, setting: float | Schedule) -> None:
        super().__init__()
        self.setting = setting
        self.current = setting.start if isinstance(setting, Schedule) else setting
        # Not saved: it follows from the config and the step count, so a rate overridden on resuming takes effect.
        self.register_buffer("value", torch.tensor(float(self.current)), persistent=False)

    def at(self, env_step: int, max_env_step: int | None) -> float:
        """Return the value at this env step."""
        return self.setting.at(env_step, max_env_step) if isinstance(self.setting, Schedule) else self.setting

    def move_to(self, env_step: int, max_env_step: int | None) -> None:
        """Set `value` to the value at this env step."""
        if isinstance(self.setting, Schedule):
            self.current = self.at(env_step, max_env_step)
            self.value.fill_(self.current)


class Optimizer(nn.Module):
    """The base class of the optimisers. Call `step(loss)`; there is no `backward` or `zero_grad` to call.

    A subclass keeps its state in flat tensors, and defines `_change`.

    Args:
        parameters: The parameters to train. Those that are frozen now are left out.
        learning_rate: A number or a schedule.
        max_grad_norm: Clip the gradient to this norm.
        weight_decay: The weight of the L2 penalty.
    """

    rate: Scheduled = submodule()
    step_count: Tensor = buffer()
    data_parallel: DataParallelGroup | None = None
    decouples_decay = False
    """Whether the weight decay shrinks the weights. Otherwise it is added to the gradient, after clipping."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        learning_rate: float | Schedule,
        *,
        max_grad_norm: float | None = None,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__()
        self.trained = tuple(filter(_REQUIRES_GRAD, parameters))
        if not self.trained:
            raise ConfigError("The model has no trainable parameters. Assign its layers as attributes of the module.")
        self.sizes = tuple(parameter.numel() for parameter in self.trained)
        self.rate, self.max_grad_norm, self.weight_decay = Scheduled(learning_rate), max_grad_norm, weight_decay
        self.register_buffer("step_count", torch.zeros((), dtype=torch.int64))

    def add_state(self, *names: str) -> None:
        """Add buffers with a zero for each weight."""
        for name in names:
            self.register_buffer(name, torch.zeros(sum(self.sizes)))

    def __getattr__(self, name: str) -> Any:
        if name == "param_groups":
            raise AttributeError(
                f"This {type(self).__name__} has no param_groups. To vary the rate, give it in the config as a "
                "schedule."
            )
        return super().__getattr__(name)

    def step(self, loss: Tensor) -> None:
        """Compute the gradients of `loss`, and update the parameters that are not frozen. `.grad` is not set."""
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
            self._apply_gradients(grads, len(active) == len(trained))

    def _apply_gradients(self, grads: Sequence[Tensor], all_active: bool) -> None:
        self.step_count.add_(1)
        grad = self._clipped(flatten(grads).to(self.rate.value.dtype))
        if self.weight_decay and not self.decouples_decay:
            grad = grad + self.weight_decay * flatten(self.trained)
        change = self._change(grad)
        if self.weight_decay and self.decouples_decay:
            change = change - self.rate.value * self.weight_decay * flatten(self.trained)
        for parameter, part in zip(self.trained, change.split(self.sizes), strict=True):
            if parameter.requires_grad:
                parameter.add_(part.view_as(parameter))

    def _clipped(self, grad: Tensor) -> Tensor:
        if self.max_grad_norm is None:
            return grad
        return grad * (self.max_grad_norm / (torch.linalg.vector_norm(grad) + 1e-6)).clamp(max=1)

    def _change(self, grad: Tensor) -> Tensor:
        """Move the state, and return what is added to the weights. Both tensors are flat."""
        raise NotImplementedError


def flush_to_zero(state: Tensor) -> Tensor:
    """The state of a dead unit would decay into denormals and stay, which slows a processor."""
    return state.masked_fill_(state.abs() < _NEGLIGIBLE, 0) if state.is_cpu else state


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015)."""

    first_moment: Tensor = buffer()
    second_moment: Tensor = buffer()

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
        super().__init__(parameters, learning_rate, max_grad_norm=max_grad_norm, weight_decay=weight_decay)
        self.betas, self.eps = betas, eps
        self.add_state("first_moment", "second_moment")
        self._moments: list[list[Tensor]] = []

    def _apply_gradients(self, grads: Sequence[Tensor], all_active: bool) -> None:
        if not being_traced() and all_active and self._fits_one_kernel():
            self._step_in_one_kernel(grads)
        else:
            super()._apply_gradients(grads, all_active)

    def _change(self, grad: Tensor) -> Tensor:
        beta1, beta2 = self.betas
        self.first_moment.lerp_(grad, 1 - beta1)
        self.second_moment.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
        flush_to_zero(self.first_moment)
        flush_to_zero(self.second_moment)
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
        has_kernel = (fused_adamw if self.decouples_decay else fused_adam) is not None
        return has_kernel and first.is_cpu and alike and all(map(Tensor.is_contiguous, self.trained))

    def _step_in_one_kernel(self, grads: Sequence[Tensor]) -> None:
        """The same, as torch's fused Adam does it."""
        self.step_count.add_(1)
        if self.max_grad_norm is not None:
            norm = torch.linalg.vector_norm(flatten(grads)).item()
            if not (scale := self.max_grad_norm / (norm + 1e-6)) >= 1:
                grads = scale_each(grads, scale)
        first, second = self._moments
        kernel = fused_adamw if self.decouples_decay else fused_adam
        assert kernel is not None
        kernel(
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


def step_together(loss: Tensor, *optimizers: Optimizer) -> None:
    """Step several optimisers on one loss, with one backward pass."""
    groups = [list(filter(_REQUIRES_GRAD, optimizer.trained)) for optimizer in optimizers]
    grads = iter(gradients(loss, [parameter for group in groups for parameter in group]))
    for optimizer, group in zip(optimizers, groups, strict=True):
        optimizer.descend(group, list(islice(grads, len(group))))


def frozen_copy(model: ModuleT) -> ModuleT:
    """Return a copy of the model to use as a target network: in evaluation mode, with no trainable weights."""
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
