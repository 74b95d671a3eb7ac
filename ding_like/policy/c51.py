"""C51: Bellemare et al. (2017), "A Distributional Perspective on Reinforcement Learning"."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ding_like.config.algorithms.distributional import C51Config
from ding_like.model import C51DQN
from ding_like.policy.q_learning import CHOOSER, TARGET, QLearningPolicy, outputs_of, q_outputs
from ding_like.policy.replay import weighted_mean
from ding_like.rl_utils.distributional import categorical_loss
from ding_like.rl_utils.masks import best_action
from ding_like.rl_utils.shapes import require_shape
from ding_like.rl_utils.td import select
from ding_like.utils.tree import Columns


class C51Policy(QLearningPolicy[C51Config]):
    """C51 (`c51`), for Discrete actions. It learns the probabilities of N evenly spaced returns, called atoms.

    Set `model.v_min` and `model.v_max` to span your env's discounted returns. With prioritised replay, a transition's
    priority is its cross-entropy.

    The default model is `ding_like.model.C51DQN`. Your own model needs a buffer `support` with the N atoms. Its
    `forward(obs)` returns a dict with `distribution`, their probabilities [B, A, N], and `logit`, the means [B, A].
    """

    Config = C51Config
    default_model = "c51dqn"
    model_form = (
        "forward(obs) must return a dict with 'distribution', probabilities [B, A, N] of the evenly spaced atoms in "
        "the model's buffer `support` [N], and 'logit', their means [B, A]."
    )
    model: C51DQN  # Or a user's, of the same form.

    def check_outputs(self, output: Mapping[str, Tensor], rows: int) -> None:
        require_distributions(output, self.model.support, rows, self.actions.size)

    def td_loss(self, batch: Columns, noise: Tensor | None = None) -> dict[str, Tensor]:
        """The cross-entropy from r + discount * Z_target(s', a'), projected onto the atoms, to Z(s, a)."""
        learn = self.settings.learn
        with torch.no_grad():
            next_obs = self.preprocess(batch["next_obs"])
            target = outputs_of(self.target_model, next_obs, noise, TARGET)
            chooser = outputs_of(self.model, next_obs, noise, CHOOSER) if learn.double else target
            next_action = best_action(chooser["logit"], self.legal(batch["next_obs"]))
        online = outputs_of(self.model, self.preprocess(batch["obs"]), noise)
        reward, discount = self.scale_reward(batch["reward"]), self.discount_of(batch)

        probs, next_probs = select(online["distribution"], batch["action"]), select(target["distribution"], next_action)
        losses = categorical_loss(probs, next_probs, reward, discount, self.model.support)
        return q_outputs(weighted_mean(losses, batch), losses.detach().clamp(min=0), online["logit"], target["logit"])


def require_distributions(output: Mapping[str, Tensor], support: Tensor, rows: int, actions: int) -> None:
    require_shape("distribution", output.get("distribution"), rows, actions, len(support))
    if not (support[1] > support[0] and torch.allclose(support.diff(), support[1] - support[0], rtol=1e-2)):
        raise ValueError("support must rise in even steps")
    if (output["distribution"] < 0).any() or ((output["distribution"].sum(2) - 1).abs() > 1e-3).any():
        raise ValueError("distribution must hold probabilities; apply softmax over its last axis")
