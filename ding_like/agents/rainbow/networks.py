"""Networks in the agent's form: values [B, A], or probabilities [B, A, n_atoms]."""

from torch import Tensor, nn

from ding_like.model.noisy import NoisyLinear

__all__ = ["CartPole", "NoisyLinear"]


class CartPole(nn.Module):
    """Three noisy layers, from 4 numbers to 2 actions."""

    def __init__(self, use_distributional: bool = False, n_atoms: int | None = None, std_init: float = 0.5) -> None:
        super().__init__()
        if use_distributional and not n_atoms:
            raise ValueError("A distributional network needs n_atoms. Give it the config's.")
        self.n_atoms = n_atoms if use_distributional else None
        self.layers = nn.Sequential(
            *(NoisyLinear(4, 64, std_init), nn.ReLU(), NoisyLinear(64, 64, std_init), nn.ReLU()),
            NoisyLinear(64, 2 * (self.n_atoms or 1), std_init),
        )

    def forward(self, states: Tensor) -> Tensor:
        output = self.layers(states)
        return output.unflatten(1, (2, self.n_atoms)).softmax(2) if self.n_atoms else output
