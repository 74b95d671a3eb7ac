"""A stand-in for the GPU, and a small owner of steps."""

import pytest
import torch
from torch import nn

from ding_like.executor.cuda_graph import Cuda, CudaGraphExecutor
from ding_like.policy.optim import Adam

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


class CudaOnCpu(Cuda):
    """Keeps the rules that make capturing hard: warm-ups really run, and replays reuse their output tensors."""

    def pinned_like(self, tensor):
        return torch.empty_like(tensor)

    def capture(self, work):
        work()
        results = work()

        def replay():
            for kept, new in zip(results, work(), strict=True):
                kept.copy_(new)

        return replay, results

    def wait(self):
        pass


class CapturedOnCpu(CudaGraphExecutor):
    cuda = CudaOnCpu()


class Regressor(nn.Module):
    device = torch.device("cpu")

    def __init__(self, model):
        super().__init__()
        self.model, self.optimizer = model, Adam(model.parameters(), 0.01)

    def update(self, x, scale=1.0):
        prediction = self.model(x)
        loss = (prediction - scale).square().mean()
        self.optimizer.step(loss)
        return {"loss": loss, "prediction": prediction}
