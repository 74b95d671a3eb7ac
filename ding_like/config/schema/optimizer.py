"""The settings that choose the networks' optimiser, and the options of those that compile."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from ding_like.config.schema.fields import Fraction, NonNegative, Number, Positive, Section
from ding_like.utils.errors import did_you_mean

_Rate = Annotated[Number, Field(ge=0, lt=1)]
_ADAMW_DECAY = 0.01
TORCH_OPTIMIZERS = {
    name.lower(): name
    for names in (
        ("Adam", "AdamW", "RMSprop", "SGD", "Adadelta", "Adafactor", "Adagrad", "Adamax", "ASGD", "LBFGS", "Muon"),
        ("NAdam", "RAdam", "Rprop", "SparseAdam"),
    )
    for name in names
}
"""By our name, that of the class in `torch.optim`."""
_TORCH_ONLY = {"amsgrad", "maximize", "foreach", "fused", "capturable", "differentiable", "decoupled_weight_decay"}


class _AdamOptions(Section):
    betas: tuple[_Rate, _Rate] = (0.9, 0.999)
    eps: Positive = 1e-8


class _RMSpropOptions(Section):
    alpha: _Rate = 0.99
    eps: Positive = 1e-8
    momentum: _Rate = 0.0
    centered: bool = False


class _SGDOptions(Section):
    momentum: _Rate = 0.0
    dampening: Fraction = 0.0
    nesterov: bool = False

    @model_validator(mode="after")
    def _has_momentum(self) -> Self:
        if self.nesterov and (not self.momentum or self.dampening):
            raise ValueError("nesterov needs a momentum, and no dampening")
        return self


COMPILED_OPTIONS: dict[str, type[Section]] = {
    "adam": _AdamOptions,
    "adamw": _AdamOptions,
    "rmsprop": _RMSpropOptions,
    "sgd": _SGDOptions,
}


def _as_name(given: object) -> object:
    """Return our name for one of torch's optimisers, and the import path of any other class."""
    if isinstance(given, type):
        if "<locals>" in given.__qualname__:
            raise ValueError(f"{given.__name__} is defined in a function, where a run cannot find it. Move it out")
        given = f"{given.__module__}:{given.__qualname__}"
    if not isinstance(given, str):
        raise ValueError("Input should be a name or a class, with its arguments in optimizer_kwargs")
    module, _, name = given.replace("torch.optim.", "torch.optim:", ":" not in given).rpartition(":")
    if name.lower() in TORCH_OPTIMIZERS and f"{module}.".startswith((".", "torch.optim.")):
        return name.lower()
    if not module:
        raise ValueError(f"there is no '{given[:100]}'.{did_you_mean(given, TORCH_OPTIMIZERS)} Yours is module:Name")
    return given


class OptimizerConfig(Section):
    """A base for the `learn` section of an algorithm that builds its optimisers with `make_optimizer`."""

    optimizer: Annotated[str, BeforeValidator(_as_name)] = "adam"
    """The networks' optimiser. `adam`, `adamw`, `rmsprop` and `sgd` compile. Any other class of `torch.optim`, by its
    name, or your own as module:Name, updates eagerly."""
    weight_decay: NonNegative = 0.0
    """The L2 term of each network's optimiser. With `adamw` it is decoupled, and 0.01 if left out."""
    optimizer_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Further arguments of the optimiser, under torch's names, such as `betas`, `eps` or `momentum`."""

    @model_validator(mode="before")
    @classmethod
    def _find_decay(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        options = given.get("optimizer_kwargs")
        if isinstance(options, dict) and "weight_decay" in options:  # Where Stable-Baselines3 has it.
            options = dict(options)
            decay = options.pop("weight_decay")
            if given.get("weight_decay", 0) not in (0, decay):
                raise ValueError("it has weight_decay both by itself and in optimizer_kwargs. Keep one")
            return {**given, "weight_decay": decay, "optimizer_kwargs": options}
        try:
            is_adamw = _as_name(given.get("optimizer")) == "adamw"
        except ValueError:  # The field reports it.
            return given
        return {"weight_decay": _ADAMW_DECAY, **given} if is_adamw else given

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if "lr" in self.optimizer_kwargs:
            raise ValueError("optimizer_kwargs has lr. Give it as the learning rate, which may then be a schedule")
        if (schema := COMPILED_OPTIONS.get(self.optimizer)) is None:
            return self
        options = {name: value for name, value in self.optimizer_kwargs.items() if name not in _TORCH_ONLY}
        if name := next((name for name in options if name not in schema.model_fields), None):
            raise ValueError(f"{self.optimizer} takes no '{name}'.{did_you_mean(name, schema.model_fields)}")
        try:
            schema.model_validate(options)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, ("optimizer_kwargs", *first["loc"])))
            raise ValueError(f"{where}: {first['msg'].removeprefix('Value error, ')}") from None
        return self
