"""The optimisers that `policy.learn.optimizer` chooses among. The default is Adam.

```bash
ding-like train cartpole_ppo optimizer=adamw weight_decay=0.05
```

| `optimizer` | `optimizer_kwargs` | Updates are compiled |
|---|---|---|
| `adam`, `adamw` | `betas`, `eps` | Yes |
| `rmsprop` | `alpha`, `eps`, `momentum`, `centered` | Yes |
| `sgd` | `momentum`, `dampening`, `nesterov` | Yes |
| Another class of `torch.optim`, such as `radam`, or your own as `module:Name` | The class's arguments | No |

In Python, `optimizer` may also be the class itself. Every optimiser takes the same steps as PyTorch's, follows a
learning rate schedule, and resumes exactly.

`weight_decay` defaults to 0.01 for AdamW, and to 0 otherwise. `eps` defaults to 1e-5 for PPO, and to 1e-8
otherwise. SAC's temperature and CQL's Lagrange multiplier always use Adam.
"""

import inspect
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ding_like.config.schema import Schedule, Section
from ding_like.config.schema.optimizer import COMPILED_OPTIONS, TORCH_OPTIMIZERS, OptimizerConfig
from ding_like.executor.recorder import NotCompilableError, Recorder
from ding_like.policy.optim import Adam, Optimizer, flush_to_zero
from ding_like.utils.errors import CheckpointError, ConfigError
from ding_like.utils.registry import import_object
from ding_like.utils.torch_internals import buffer, current_tracer, flatten

__all__ = ["SGD", "AdamW", "RMSprop", "TorchOptimizer", "make_optimizer"]

_COMPILING = "adam, adamw, rmsprop and sgd, without options such as amsgrad"


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly (Loshchilov and Hutter, 2019)."""

    decouples_decay = True


class RMSprop(Optimizer):
    """RMSprop, with the options of `torch.optim.RMSprop`."""

    mean_square: Tensor = buffer()
    mean: Tensor = buffer()
    velocity: Tensor = buffer()

    def __init__(
        self,
        parameters: Iterable[Tensor],
        learning_rate: float | Schedule,
        *,
        max_grad_norm: float | None = None,
        weight_decay: float = 0.0,
        alpha: float = 0.99,
        eps: float = 1e-8,
        momentum: float = 0.0,
        centered: bool = False,
    ) -> None:
        super().__init__(parameters, learning_rate, max_grad_norm=max_grad_norm, weight_decay=weight_decay)
        self.alpha, self.eps, self.momentum, self.centered = alpha, eps, momentum, centered
        self.add_state("mean_square", *["mean"] * centered, *["velocity"] * bool(momentum))

    def _change(self, grad: Tensor) -> Tensor:
        variance = flush_to_zero(self.mean_square.mul_(self.alpha).addcmul_(grad, grad, value=1 - self.alpha))
        if self.centered:
            mean = flush_to_zero(self.mean.lerp_(grad, 1 - self.alpha))
            variance = (variance - mean.square()).clamp(min=0)  # Rounding may take it below zero.
        direction = grad / (variance.sqrt() + self.eps)
        if self.momentum:
            direction = flush_to_zero(self.velocity.mul_(self.momentum).add_(direction))
        return direction * -self.rate.value


class SGD(Optimizer):
    """Stochastic gradient descent, with the options of `torch.optim.SGD`."""

    velocity: Tensor = buffer()

    def __init__(
        self,
        parameters: Iterable[Tensor],
        learning_rate: float | Schedule,
        *,
        max_grad_norm: float | None = None,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        dampening: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(parameters, learning_rate, max_grad_norm=max_grad_norm, weight_decay=weight_decay)
        self.momentum, self.dampening, self.nesterov = momentum, dampening, nesterov
        self.add_state(*["velocity"] * bool(momentum))

    def _change(self, grad: Tensor) -> Tensor:
        if self.momentum:
            share = 1 - self.dampening * (self.step_count > 1).float()  # The first gradient is not damped.
            velocity = flush_to_zero(self.velocity.mul_(self.momentum).add_(grad * share))
            grad = grad + self.momentum * velocity if self.nesterov else velocity
        return grad * -self.rate.value


class TorchOptimizer(Optimizer):
    """Wraps any `torch.optim.Optimizer`. An update that uses it is not compiled."""

    def __init__(
        self,
        kind: type[torch.optim.Optimizer],
        parameters: Iterable[Tensor],
        learning_rate: float | Schedule,
        *,
        max_grad_norm: float | None = None,
        weight_decay: float = 0.0,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(parameters, learning_rate, max_grad_norm=max_grad_norm)
        del self.step_count  # torch's keep their own.
        self.name, options = kind.__name__, dict(options or {})
        if weight_decay or "weight_decay" in inspect.signature(kind).parameters:
            options["weight_decay"] = weight_decay
        is_lbfgs = issubclass(kind, torch.optim.LBFGS)
        if is_lbfgs and (options.setdefault("max_iter", 1) != 1 or options.get("line_search_fn")):
            raise ConfigError("An update evaluates its loss once, so LBFGS takes no max_iter or line_search_fn.")
        # Muon takes only matrices. As its authors advise, AdamW trains the rest.
        rest = [each for each in self.trained if each.ndim != 2] if self.name == "Muon" else []
        own = [each for each in self.trained if not rest or each.ndim == 2]
        # A snapshot would find them in a list, save them again, and put old settings back over the config's.
        self.inner: deque[torch.optim.Optimizer] = deque()
        try:
            self.inner += [kind(own, **{"lr": self.rate.current, **options})] if own else []
        except (TypeError, ValueError, RuntimeError) as error:
            raise ConfigError(
                f"{self.name} cannot be built: {str(error).rstrip('.')}. See policy.learn.optimizer_kwargs and "
                "policy.learn.weight_decay."
            ) from error
        self.inner += [torch.optim.AdamW(rest, self.rate.current, weight_decay=weight_decay)] if rest else []

    def _apply_gradients(self, grads: Sequence[Tensor], all_active: bool) -> None:
        if isinstance(current_tracer(), Recorder):
            raise NotCompilableError(f"the optimiser is {self.name}. These compile: {_COMPILING}")
        for parameter, grad in zip(self.trained, self._clipped(flatten(grads)).split(self.sizes), strict=True):
            grad = grad.view_as(parameter).to(parameter.dtype)
            if parameter.requires_grad:
                parameter.grad = grad.to_sparse() if self.name == "SparseAdam" else grad
        for optimizer in self.inner:
            for group in optimizer.param_groups:
                group["lr"] = self.rate.current
            if isinstance(optimizer, torch.optim.LBFGS):
                optimizer.step(lambda: 0.0)  # It demands a closure, though the gradients are there.
            else:
                optimizer.step()
            optimizer.zero_grad()

    def get_extra_state(self) -> dict[Any, Any]:
        """Return the state by the parameter's number."""
        state = {parameter: each for optimizer in self.inner for parameter, each in optimizer.state.items()}
        return {"name": self.name} | {place: state[each] for place, each in enumerate(self.trained) if each in state}

    def set_extra_state(self, state: dict[Any, Any]) -> None:
        if (saved := state.get("name", self.name)) != self.name:
            raise CheckpointError(f"The saved optimiser is {saved}, not {self.name}. Keep policy.learn.optimizer.")
        found = {each: state[place] for place, each in enumerate(self.trained) if place in state}
        for optimizer in self.inner:
            own = (each for group in optimizer.param_groups for each in group["params"])
            numbered = {place: found[each] for place, each in enumerate(own) if each in found}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": numbered})


_COMPILED: dict[str, type[Optimizer]] = {"adam": Adam, "adamw": AdamW, "rmsprop": RMSprop, "sgd": SGD}


def make_optimizer(
    learn: Section,
    parameters: Iterable[Tensor],
    learning_rate: float | Schedule,
    max_grad_norm: float | None = None,
    **usual: object,
) -> Optimizer:
    """Return the optimiser that `learn` names, or Adam if that section does not extend `OptimizerConfig`.

    Args:
        usual: The algorithm's own choices, such as `eps`. They go to those compiling optimisers that have the option.
    """
    chosen = learn if isinstance(learn, OptimizerConfig) else OptimizerConfig()
    shared: dict[str, Any] = {"max_grad_norm": max_grad_norm, "weight_decay": chosen.weight_decay}
    options = dict(chosen.optimizer_kwargs)
    if (schema := COMPILED_OPTIONS.get(chosen.optimizer)) is not None:
        options = {name: value for name, value in usual.items() if name in schema.model_fields} | options
        # torch's further options are all off by default.
        options = {name: value for name, value in options.items() if value or name in schema.model_fields}
        if options.keys() <= schema.model_fields.keys():
            return _COMPILED[chosen.optimizer](parameters, learning_rate, **shared, **dict(schema(**options)))
    return TorchOptimizer(torch_class(chosen.optimizer), parameters, learning_rate, **shared, options=options)


def torch_class(name: str) -> type[torch.optim.Optimizer]:
    try:
        kind = import_object(f"torch.optim:{TORCH_OPTIMIZERS[name]}" if name in TORCH_OPTIMIZERS else name)
    except ConfigError as error:
        raise ConfigError(f"policy.learn.optimizer: {error}") from error
    if not (isinstance(kind, type) and issubclass(kind, torch.optim.Optimizer)):
        raise ConfigError(f"policy.learn.optimizer is '{name}', which is no subclass of torch.optim.Optimizer.")
    return kind
