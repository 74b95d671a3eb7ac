"""Each check runs on the private calls, and on a copy of the module that was loaded as if torch had none."""

import importlib.util
import operator

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.utils.checkpoint import CheckpointFunction

from ding_like.executor.recorder import Recorder
from ding_like.policy import optim
from ding_like.utils import torch_internals


def without_private_names(getter):
    def find(path):
        def missing(_):
            raise AttributeError(path)

        is_private = any(part.startswith("_") and not part.endswith("__") for part in path.split("."))
        return missing if is_private else getter(path)

    return find


@pytest.fixture(scope="module")
def public():
    spec = importlib.util.find_spec(torch_internals.__name__)
    module = importlib.util.module_from_spec(spec)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(operator, "attrgetter", without_private_names(operator.attrgetter))
        spec.loader.exec_module(module)
    return module


@pytest.fixture(params=["private", "public"])
def internals(request, public):
    return torch_internals if request.param == "private" else public


def test_this_torch_has_every_private_name_and_the_copy_uses_none(public):
    functions = ("flatten", "scale_each", "scale_each_", "set_grad_enabled", "is_forward_ad_enabled")
    for name in (*functions, "_dispatch_depth", "current_tracer", "sequential_forward"):
        assert getattr(torch_internals, name).__name__ != name == getattr(public, name).__name__
    for name in ("fused_adam", "_engine", "_any_global_hook", "_has_tables", "_has_versions"):
        assert getattr(torch_internals, name) and not getattr(public, name)


def test_lists_of_tensors_are_joined_and_scaled(internals):
    tensors = (torch.tensor([[3.0, 0.0], [4.0, 0.0]]).T, torch.tensor(2.0))
    assert internals.flatten(tensors).tolist() == [3, 4, 0, 0, 2]
    assert internals.flatten(internals.scale_each(tensors, 2.0)).tolist() == [6, 8, 0, 0, 4]
    internals.scale_each_(tensors, 0.5)
    assert internals.flatten(tensors).tolist() == [1.5, 2, 0, 0, 1]


def test_gradients_are_returned_and_not_accumulated(internals):
    used, unused = torch.tensor(3.0, requires_grad=True), torch.tensor(1.0, requires_grad=True)
    gradient, nothing = internals.gradients(used**2, [used, unused])
    assert (gradient.item(), nothing, used.grad) == (6, None, None)


def test_the_grad_mode_is_set(internals):
    with torch.enable_grad():
        internals.set_grad_enabled(False)
        assert not torch.is_grad_enabled()


def test_checkpointing_is_told_from_no_grad(internals):
    seen, weight = [], torch.ones(1, requires_grad=True)
    with torch.no_grad():
        seen.append(internals.is_forward_ad_enabled())
    CheckpointFunction.apply(lambda x: seen.append(internals.is_forward_ad_enabled()) or x * 2, False, weight)
    assert seen == [True, False]


def test_a_recorded_step_is_being_traced_and_without_the_private_call_any_may_be(public):
    with Recorder([torch.ones(1)]) as recorder:
        assert torch_internals.being_traced() and public.being_traced()
        assert (torch_internals.current_tracer(), public.current_tracer()) == (recorder, None)
    assert (torch_internals.being_traced(), public.being_traced()) == (False, True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.uint8, torch.bool])
def test_a_write_is_noticed_even_if_the_values_stay(internals, dtype):
    tensors = [torch.zeros(3), torch.zeros(2, 2, dtype=dtype)]
    with torch.no_grad():
        is_written = internals.watch_for_writes(tensors)
        tensors[1].clone().zero_()
        assert not is_written()
        tensors[1][0].zero_()
        assert is_written()


class KeepsStatisticsFrozen(nn.Sequential):
    def train(self, mode=True):
        super().train(mode)
        self[0].eval()
        return self


def test_setting_the_mode_reaches_every_layer_and_respects_overrides(internals):
    model = nn.Sequential(nn.Sequential(nn.Dropout()), KeepsStatisticsFrozen(nn.BatchNorm1d(1), nn.Dropout()))
    internals.set_training(model, False)
    assert not any(module.training for module in model.modules())
    internals.set_training(model, True)
    assert [name for name, module in model.named_modules() if not module.training] == ["1.0"]


def test_a_stack_of_layers_gives_what_sequential_does_and_runs_its_hooks(internals):
    stack, x = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 2), nn.ReLU(), nn.ELU()), torch.randn(5, 2)
    assert torch.equal(internals.sequential_forward(stack, x), stack(x))
    stack[3].register_forward_hook(lambda layer, inputs, output: output * 0 + 7)
    assert internals.sequential_forward(stack, x).unique().tolist() == [7]


def test_a_modules_parts_and_hooks_are_found(internals):
    shared = nn.Sequential(nn.Linear(1, 1))
    model = nn.ModuleDict({"first": shared, "second": shared})
    assert internals.submodules(model) == {"first": shared, "second": shared}
    tables = internals.module_tables(model)
    before = {name: dict(table) for name, table in tables.items()}
    model.register_forward_hook(print)
    assert tables != before and internals.may_have_forward_hooks(model)
    assert not torch_internals.may_have_forward_hooks(shared)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("change", [nn.utils.weight_norm, nn.utils.spectral_norm, prune.identity])
def test_the_weights_that_a_hook_computes_are_named(internals, change):
    assert internals.recomputed_attributes(nn.Linear(2, 2)) == set()
    assert internals.recomputed_attributes(change(nn.Linear(2, 2), "weight")) == {"weight"}


def test_a_declared_member_is_found_even_if_its_table_is_not():
    class Owner(nn.Module):
        quick, slow = torch_internals.submodule(), torch_internals._Member("renamed")

    owner = Owner()
    owner.quick, owner.slow = layers = nn.ReLU(), nn.Tanh()
    assert (owner.quick, owner.slow) == layers


def test_adam_takes_the_same_steps_without_its_kernel(monkeypatch):
    def trained():
        weight = nn.Parameter(torch.tensor([1.0, -2.0]))
        adam = optim.Adam([weight], 0.1, max_grad_norm=1.0, weight_decay=0.01)
        for _ in range(5):
            adam.step(weight.square().sum())
        return weight.detach()

    fused = trained()
    monkeypatch.setattr(optim, "fused_adam", None)
    torch.testing.assert_close(trained(), fused)
    assert fused.abs().sum() < 2.1  # Five steps of 0.1 for each.
