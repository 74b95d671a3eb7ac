"""A step that reads what a test chooses. The captured executor stands for both, as it needs no compiler."""

import dataclasses

import numpy as np
import torch
from torch import nn

from ding_like.executor import Executor
from tests.executor.stand_ins import CapturedOnCpu

X = np.float32([[1, 2]])


class Owner(nn.Module):
    """Its step multiplies by whatever `read` returns."""

    device = torch.device("cpu")

    def __init__(self, read, model=None):
        super().__init__()
        self.read, self.model, self.executor = read, model or nn.Identity(), Counting()

    def act(self, x):
        return {"y": self.model(x) * self.read(self)}

    def traced(self):
        return self.executor.run(self, "act", (X,), {}, False)["y"].tolist()

    def eager(self):
        return Executor().run(self, "act", (X,), {}, False)["y"].tolist()

    def is_traced(self):
        return list(self.executor.is_compiled.values()) == [True]


class Counting(CapturedOnCpu):
    traced = 0

    def trace(self, owner, call):
        self.traced += 1
        return super().trace(owner, call)


def assert_follows(owner, change):
    """Enough calls come first for the guard to take its shortcut."""
    before = [owner.traced() for _ in range(3)]
    assert before == [before[0]] * 3 and owner.is_traced() and owner.executor.traced == 1
    change()
    after = [owner.traced(), owner.traced()]
    assert after == [owner.eager()] * 2 and after[0] != before[0]
    assert owner.is_traced()


@dataclasses.dataclass
class Record:
    gain: float = 1.0


class Slotted:
    __slots__ = ("gain", "later")

    def __init__(self):
        self.gain = 1.0
