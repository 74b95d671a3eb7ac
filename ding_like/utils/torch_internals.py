"""The private parts of torch that eager steps use, because the public way is slower or does not exist.

Each function is written with torch's public API. `_prefer` replaces it with the private one if this torch has that, so
a release that drops a private name costs speed and not correctness. The tracing executors have their own.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

Function = TypeVar("Function", bound=Callable[..., object])

_HOOK_TABLES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_TABLES = ("_parameters", "_buffers", "_modules", *_HOOK_TABLES)
_HOOKS = operator.itemgetter(*_HOOK_TABLES)
_PLAIN_LAYERS = frozenset({nn.Linear, nn.ReLU, nn.Tanh})
_LINEAR_WEIGHTS = frozenset({"weight", "bias"})


def _find(path: str, root: object = torch) -> Any:
    """Return a private attribute, or None if this torch lacks it."""
    try:
        return operator.attrgetter(path)(root)
    except AttributeError:
        return None


def _prefer(private: Function | None) -> Callable[[Function], Function]:
    return lambda public: private or public


_engine = _find("autograd.Variable._execution_engine.run_backward")
_any_global_hook = _find("nn.modules.module._has_any_global_hook")
_has_tables = all(isinstance(_find(name, nn.Module()), dict) for name in _TABLES)
_TABLE_NAMES = _TABLES if _has_tables else [name for name, held in vars(nn.Module()).items() if isinstance(held, dict)]
_has_versions = _find("Tensor._version") is not None


# Many tensors in one call


@_prefer(_find("_C._nn.flatten_dense_tensors"))
def flatten(tensors: Sequence[Tensor], /) -> Tensor:
    """Join tensors into one vector."""
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


@_prefer(_find("_foreach_mul"))
def scale_each(tensors: Sequence[Tensor], factor: float, /) -> Sequence[Tensor]:
    return [tensor * factor for tensor in tensors]


@_prefer(_find("_foreach_mul_"))
def scale_each_(tensors: Sequence[Tensor], factor: float, /) -> None:
    for tensor in tensors:
        tensor.mul_(factor)


fused_adam: Callable[..., None] | None = _find("_fused_adam_")
"""The kernel of `torch.optim.Adam(fused=True)`. Without it, our `Adam` takes the step that it takes when traced."""
fused_adamw: Callable[..., None] | None = _find("_fused_adamw_")


# Autograd and tracing


@_prefer(_find("_C._set_grad_enabled"))
def set_grad_enabled(mode: bool, /) -> None:
    """The public context manager costs as much as a small layer."""
    torch.set_grad_enabled(mode)


def gradients(loss: Tensor, parameters: Sequence[Tensor]) -> Sequence[Tensor | None]:
    """Return the gradient for each parameter, or None for one that the loss does not depend on."""
    if _engine is None or loss.ndim or being_traced():
        return torch.autograd.grad(loss, parameters, allow_unused=True)
    # What that function ends in, after checks that take a tenth of a small network's update.
    return _engine((loss,), (torch.ones_like(loss),), False, False, tuple(parameters), True, accumulate_grad=False)


@_prefer(_find("_C._is_fwd_grad_enabled"))
def is_forward_ad_enabled() -> bool:
    """False inside an `autograd.Function`, such as gradient checkpointing, but not under `no_grad`."""
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.zeros(()), torch.ones(()))
        return forward_ad.unpack_dual(dual * 2).tangent is not None


@_prefer(_find("_C._len_torch_dispatch_stack"))
def _dispatch_depth() -> int:
    return 1  # Unknown. The form that a step takes for a trace is right eagerly too.


def being_traced() -> bool:
    """Whether a compiler may fuse these operations. Eagerly each one costs microseconds, so fewer are better."""
    return _dispatch_depth() > 0


@_prefer(_find("utils._python_dispatch._get_current_dispatch_mode"))
def current_tracer() -> object:
    """Return the dispatch mode that records the operations, or None if there is none or it cannot be known."""
    return None


def watch_for_writes(tensors: Sequence[Tensor]) -> Callable[[], bool]:
    """Return a function that tells whether one has since been written to in place, even with the same values."""
    if _has_versions:
        versions = [tensor._version for tensor in tensors]
        return lambda: versions != [tensor._version for tensor in tensors]
    with torch.enable_grad():  # Autograd refuses to differentiate through a tensor that changed after it was used.
        weight = torch.ones((), requires_grad=True)
        products = [(weight * tensor).sum() for tensor in tensors]

    def is_written() -> bool:
        try:
            torch.autograd.grad(products, weight, retain_graph=True)
        except RuntimeError:
            return True
        return False

    return is_written


# The tables in which a module keeps its parts and hooks


def module_tables(module: nn.Module) -> dict[str, dict[Any, Any]]:
    """Return the live dicts of a module's own weights, submodules and hooks, to notice a change in them."""
    own = vars(module)
    return {name: own[name] for name in _TABLE_NAMES}


def submodules(module: nn.Module) -> dict[str, nn.Module]:
    """`named_children`, but with every name of a child that has several."""
    named = module.named_modules(remove_duplicate=False)
    return {name: child for name, child in named if name and "." not in name}


def may_have_forward_hooks(module: nn.Module) -> bool:
    return not _has_tables or bool(module._forward_hooks or module._forward_pre_hooks)


def recomputed_attributes(module: nn.Module) -> set[str]:
    """Name the attributes that weight normalisation or pruning compute anew before each call."""
    if not _has_tables:  # Both keep the weight that they compute it from under the same name with a suffix.
        stems = [name.rpartition("_") for name, _ in module.named_parameters(recurse=False)]
        return {stem for stem, _, suffix in stems if suffix in ("v", "orig")}
    names = [_find(key, hook) for hook in module._forward_pre_hooks.values() for key in ("name", "_tensor_name")]
    return {name for name in names if isinstance(name, str)}


MODE_DEPENDENT_LAYERS = tuple(
    _find(name, nn.modules) or nn.Module for name in ("batchnorm._NormBase", "dropout._DropoutNd")
)
"""The bases of batch norm, instance norm and dropout, which other libraries extend too. Without them, any layer."""


def set_training(module: nn.Module, mode: bool) -> None:
    """`module.train(mode)` at a tenth of its cost, which eager DQN pays twice for each update."""
    parts: list[Any] = [module]
    for part in parts:
        kind: type = type(part)
        if _has_plain_modes(kind):
            attributes = part.__dict__
            attributes["training"] = mode
            parts += attributes["_modules"].values()
        elif part is not None:
            part.train(mode)


@functools.cache
def _has_plain_modes(kind: type) -> bool:
    return _has_tables and all(_find(name, kind) is _find(name, nn.Module) for name in ("train", "__setattr__"))


def _forward_directly(self: nn.Sequential, input: Tensor) -> Tensor:
    watched = _any_global_hook()
    for layer in self.__dict__["_modules"].values():
        kind, own = type(layer), layer.__dict__
        if watched or kind not in _PLAIN_LAYERS or "forward" in own or any(_HOOKS(own)):
            input = layer(input)
        elif kind is not nn.Linear:
            input = input.relu() if kind is nn.ReLU else input.tanh()
        elif (weights := own["_parameters"]).keys() == _LINEAR_WEIGHTS:
            input = nn.functional.linear(input, weights["weight"], weights["bias"])
        else:
            input = layer(input)
    return input


@_prefer(_forward_directly if _has_tables and _any_global_hook else None)
def sequential_forward(self: nn.Sequential, input: Tensor) -> Tensor:
    """`nn.Sequential.forward`, but without a module's call for a plain layer: that costs more than a small product."""
    return nn.Sequential.forward(self, input)


class _Member:
    """Finds a module's part at once. In an eager update, `nn.Module.__getattr__` costs as much as the layers."""

    def __init__(self, table: str) -> None:
        self.table = table

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, module: nn.Module | None, owner: type | None = None) -> Any:
        try:
            return module.__dict__[self.table][self.name]
        except (KeyError, AttributeError):
            raise AttributeError(self.name) from None  # Python then asks `nn.Module.__getattr__`, the public way.


def submodule() -> Any:
    """Declare a submodule in the class. Assigning and replacing it work as they do for any other."""
    return _Member("_modules")


def buffer() -> Any:
    """The same, for a registered buffer."""
    return _Member("_buffers")
