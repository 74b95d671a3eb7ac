"""Rainbow: Hessel et al. (2018), "Rainbow: Combining Improvements in Deep Reinforcement Learning".

The double and distributional targets are here. The model has the dueling and noisy layers, and the buffer gives n-step
returns and the weights of prioritised replay.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from ding_like.config.algorithms.distributional import RainbowConfig
from ding_like.model import RainbowDQN
from ding_like.policy.c51 import C51Policy, require_distributions
from ding_like.policy.q_learning import CHOOSER, TARGET, QLearningPolicy, outputs_of, q_outputs
from ding_like.policy.replay import weighted_mean
from ding_like.rl_utils.distributional import categorical_loss
from ding_like.rl_utils.masks import best_action
from ding_like.rl_utils.td import huber, select, td_error
from ding_like.utils.tree import Columns


class RainbowDQNPolicy(QLearningPolicy[RainbowConfig]):
    """Rainbow (`rainbow`), for Discrete actions. It has DQN's settings, with all six improvements turned on.

    | To turn off | Set |
    |---|---|
    | N-step returns | `nstep=1` |
    | Prioritised replay | `priority=false` and `priority_IS_weight=false` |
    | Double Q-learning | `learn.double=false` |
    | The dueling head | `model.dueling=false` |
    | Noisy layers | `model.noise=false` |
    | Distributional values | `model.distributional=false`. Only then does `learn.loss` apply |

    The noisy layers get new noise for each forward pass in exploration and learning, and none in evaluation.

    The default model is `ding_like.model.RainbowDQN`. Your own model returns the same as one for `C51Policy`. If it
    returns no `distribution`, Rainbow uses DQN's loss.
    """

    Config = RainbowConfig
    default_model = "rainbowdqn"
    model_form = C51Policy.model_form
    model: RainbowDQN  # Or a user's, of the same form.

    def check_outputs(self, output: Mapping[str, Tensor], rows: int) -> None:
        if "distribution" in output:
            require_distributions(output, self.model.support, rows, self.actions.size)

    def td_loss(self, batch: Columns, noise: Tensor | None = None) -> dict[str, Tensor]:
        learn = self.settings.learn
        with torch.no_grad():
            next_obs = self.preprocess(batch["next_obs"])
            target = outputs_of(self.target_model, next_obs, noise, TARGET)
            chooser = outputs_of(self.model, next_obs, noise, CHOOSER) if learn.double else target
            next_action = best_action(chooser["logit"], self.legal(batch["next_obs"]))
        online = outputs_of(self.model, self.preprocess(batch["obs"]), noise)
        reward, discount = self.scale_reward(batch["reward"]), self.discount_of(batch)

        key = "distribution" if "distribution" in online else "logit"
        predicted, following = select(online[key], batch["action"]), select(target[key], next_action)
        if key == "distribution":
            losses = categorical_loss(predicted, following, reward, discount, self.model.support)
            priority = losses.detach().clamp(min=0)
        else:
            error = td_error(predicted, reward, discount, following)
            losses, priority = huber(error) if learn.loss == "huber" else error.square(), error.detach().abs()
        return q_outputs(weighted_mean(losses, batch), priority, online["logit"], target["logit"])
