"""Deep Q-learning: Mnih et al. (2015), "Human-level control through deep reinforcement learning".

Its settings add double targets (van Hasselt et al., 2016), n-step returns and prioritised replay (Schaul et al., 2016).
"""

import torch
from torch import Tensor

from ding_like.config.algorithms.dqn import DQNConfig
from ding_like.policy.q_learning import CHOOSER, TARGET, QLearningPolicy, outputs_of, q_outputs
from ding_like.policy.replay import weighted_mean
from ding_like.rl_utils.masks import best_action
from ding_like.rl_utils.td import huber, select, td_error
from ding_like.utils.tree import Columns


class DQNPolicy(QLearningPolicy[DQNConfig]):
    """DQN (`dqn`), for Discrete actions, with double Q-learning, n-step returns and optional prioritised replay.

    The target network is copied every `learn.target_update_freq` updates. If that is null, the target moves by
    `learn.target_theta` at each update. Dueling and noisy layers are settings of the model: `model.dueling` and
    `model.noise`.

    The default model is `ding_like.model.DQN`. Your own model's `forward(obs)` returns action values [B, A], as a
    tensor or as `{"logit": ...}`.

    For noisy layers in any Q-learning algorithm, give your model an attribute `noise_size`. Its `forward` then receives
    that many standard normal numbers as `noise=`, except in evaluation. Such a model can be captured as a CUDA graph,
    unlike one that draws its own noise.
    """

    Config = DQNConfig
    default_model = "dqn"

    def td_loss(self, batch: Columns, noise: Tensor | None = None) -> dict[str, Tensor]:
        """The error is r + discount * Q_target(s', a') - Q(s, a). With `double`, the online network chooses a'.

        `logit` holds the action values [B, A]. `reward` is the n-step sum, and `discount` is gamma ** n, or 0 after
        termination. Only noisy networks get `noise`, of which `TARGET` and `CHOOSER` pick their own rows.
        """
        learn = self.settings.learn
        with torch.no_grad():
            next_obs = self.preprocess(batch["next_obs"])
            target = outputs_of(self.target_model, next_obs, noise, TARGET)
            chooser = outputs_of(self.model, next_obs, noise, CHOOSER) if learn.double else target
            next_action = best_action(chooser["logit"], self.legal(batch["next_obs"]))
        online = outputs_of(self.model, self.preprocess(batch["obs"]), noise)
        reward, discount = self.scale_reward(batch["reward"]), self.discount_of(batch)

        value, next_value = select(online["logit"], batch["action"]), select(target["logit"], next_action)
        error = td_error(value, reward, discount, next_value)
        loss = weighted_mean(huber(error) if learn.loss == "huber" else error.square(), batch)
        return q_outputs(loss, priority=error.detach().abs(), q=online["logit"], next_q=target["logit"])
