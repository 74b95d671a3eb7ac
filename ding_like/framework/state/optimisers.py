"""The optimisers that a network holds, which its `state_dict` leaves out."""

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

Optimiser = Optimizer | LRScheduler


def optimisers_in(network: nn.Module) -> dict[str, Optimiser]:
    """Return by path the optimisers and schedulers in the attributes of any submodule, or in a list or dict there."""
    found: dict[str, Optimiser] = {}
    for prefix, module in network.named_modules():
        for name, value in vars(module).items():
            path = f"{prefix}.{name}" if prefix else name
            items = (
                value.items() if isinstance(value, dict) else enumerate(value) if type(value) in (list, tuple) else ()
            )
            if isinstance(value, Optimiser):
                found[path] = value
            found |= {f"{path}[{key!r}]": item for key, item in items if isinstance(item, Optimiser)}
    return found
