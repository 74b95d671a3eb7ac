import torch
from torch import nn

from ding_like.executor.recorder import Recorder
from ding_like.utils.torch_internals import being_traced, set_training


class KeepsStatisticsFrozen(nn.Sequential):
    def train(self, mode=True):
        super().train(mode)
        self[0].eval()
        return self


def test_setting_the_mode_reaches_every_layer_and_respects_overrides():
    model = nn.Sequential(nn.Sequential(nn.Dropout()), KeepsStatisticsFrozen(nn.BatchNorm1d(1), nn.Dropout()))
    set_training(model, False)
    assert not any(module.training for module in model.modules())
    set_training(model, True)
    assert [name for name, module in model.named_modules() if not module.training] == ["1.0"]


def test_only_a_recorded_step_is_being_traced():
    with Recorder([torch.ones(1)]):
        assert being_traced()
    assert not being_traced()
