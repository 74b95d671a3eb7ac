"""Which of a policy's layers go into training mode for an update."""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

import torch
from torch import nn

from ding_like.utils.torch_internals import MODE_DEPENDENT_LAYERS, is_forward_ad_enabled, set_training

_REQUIRES_GRAD = attrgetter("requires_grad")


class Modes:
    """Switches networks between training and evaluation, but for their frozen parts, which stay in evaluation mode.

    A part is frozen if none of its weights is trainable, if the model runs it under `no_grad`, or if it came in
    evaluation mode inside a network that did not. A whole model in evaluation mode says nothing about its parts: that
    is how acting leaves it.
    """

    def __init__(self, model: nn.Module, others: Sequence[nn.Module]) -> None:
        self._model, self._others = model, others
        for network in (model, *others) if _learns_in_training_mode(model) else others:
            _mark_parts_in_eval(network)
        self._weights = [weight for network in (model, *others) for weight in network.parameters()]
        self._trainable: list[bool] | None = None
        self.refresh()

    def refresh(self) -> None:
        """Follow the weights that have been frozen or unfrozen since the last call."""
        if (trainable := list(map(_REQUIRES_GRAD, self._weights))) == self._trainable:
            return
        is_first, self._trainable = self._trainable is None, trainable
        self._networks = [self._model]
        for network in self._others:
            if _is_frozen(network):  # As a target network is. It need not be switched back and forth.
                set_training(network, False)
            else:
                self._networks.append(network)
        self._frozen = [layer for network in self._networks for layer in _frozen_layers(network)]
        if not is_first:
            self.set(True)

    def find_parts_without_grad(self, run_model: Callable[[], None]) -> None:
        """Freeze the parts for which the model itself turns gradients off. It must be in evaluation mode."""
        if not any(isinstance(layer, MODE_DEPENDENT_LAYERS) for layer in self._model.modules()):
            return
        learns: dict[int, bool] = {}

        def note(layer: nn.Module, _inputs: object) -> None:
            learns[id(layer)] = learns.get(id(layer), False) or _gets_gradients()

        with nn.modules.module.register_module_forward_pre_hook(note), torch.enable_grad():
            run_model()
        ran = [layer for layer in self._model.modules() if id(layer) in learns]
        # A model that runs wholly without gradients does so only because of its mode.
        if any(learns[id(layer)] and list(layer.parameters(recurse=False)) for layer in ran):
            for layer in ran:
                if not any(learns.get(id(inner)) for inner in layer.modules()):
                    vars(layer)["_kept_in_eval"] = True
            self._trainable = None
            self.refresh()

    def set(self, training: bool) -> None:
        for network in self._networks:
            set_training(network, training)
        if training:
            for layer in self._frozen:
                layer.training = False


def _gets_gradients() -> bool:
    """Gradient checkpointing turns them off too, until its second pass. Unlike `no_grad`, it stops forward mode."""
    return torch.is_grad_enabled() or not (is_forward_ad_enabled() or torch.is_inference_mode_enabled())


def _learns_in_training_mode(model: nn.Module) -> bool:
    return any(part.training and any(map(_REQUIRES_GRAD, part.parameters(recurse=False))) for part in model.modules())


def _mark_parts_in_eval(network: nn.Module) -> None:
    """The mark is on the part, so that it outlasts the modes, for a second policy with the same model."""
    for part in network.modules():
        vars(part).pop("_kept_in_eval", None)
        if not any(inner.training for inner in part.modules()):
            vars(part)["_kept_in_eval"] = True
    for part in filter(_has_only_fixed_weights, network.modules()):
        for inner in part.modules():  # These thaw with their weights.
            vars(inner).pop("_kept_in_eval", None)


def _has_only_fixed_weights(part: nn.Module) -> bool:
    return set(map(_REQUIRES_GRAD, part.parameters())) == {False}


def _is_frozen(part: nn.Module) -> bool:
    return "_kept_in_eval" in vars(part) or _has_only_fixed_weights(part)


def _frozen_layers(part: nn.Module) -> Iterator[nn.Module]:
    if not _is_frozen(part):
        for child in part.children():
            yield from _frozen_layers(child)
        return
    # cuDNN passes gradients through a recurrent layer only in training mode, which changes nothing else but dropout.
    yield from (layer for layer in part.modules() if not isinstance(layer, nn.RNNBase) or layer.dropout)
