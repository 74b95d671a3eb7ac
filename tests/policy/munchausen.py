"""The algorithm of the tutorial of release 0.1.0, which must run as it stands."""

import numpy as np
import torch

from ding_like.config import schema
from ding_like.policy import Policy
from ding_like.policy.optim import Adam, frozen_copy, move_target
from ding_like.rl_utils import best_action, categorical_sample, huber, masked_logits, select, td_error
from ding_like.utils import POLICY_REGISTRY


class LearnConfig(schema.OffPolicyLearnConfig):
    learning_rate: schema.Positive | schema.Schedule = 1e-3
    temperature: schema.Positive = 0.03
    bonus: schema.Fraction = 0.9


class MunchausenConfig(schema.OffPolicyConfig):
    learn: LearnConfig = LearnConfig()


@POLICY_REGISTRY.register("munchausen")
class Munchausen(Policy):
    Config = MunchausenConfig
    default_model = "dqn"
    action_kinds = ("discrete",)

    def build(self):
        self.target_model = frozen_copy(self.model)
        self.optimizer = Adam(self.model.parameters(), self.settings.learn.learning_rate)

    def check_model(self, obs):
        if self.model(obs)["logit"].shape[1] != self.actions.size:
            raise ValueError("logit needs one value for each action")

    def q(self, model, obs):
        return model(self.preprocess(obs))["logit"]

    def log_policy(self, q, obs):
        return masked_logits(q / self.settings.learn.temperature, self.legal(obs)).log_softmax(1)

    def greedy(self, obs):
        return {"action": best_action(self.q(self.model, obs), self.legal(obs))}

    def act_inputs(self, rows):
        return (self.act_noise.random((rows, self.actions.size), np.float32),)

    def act(self, obs, uniform):
        return {"action": categorical_sample(self.log_policy(self.q(self.model, obs), obs), uniform)}

    def update(self, batch):
        learn, obs, next_obs = self.settings.learn, batch["obs"], batch["next_obs"]
        with torch.no_grad():
            taken = select(self.log_policy(self.q(self.target_model, obs), obs), batch["action"])
            reward = self.scale_reward(batch["reward"]) + learn.bonus * (learn.temperature * taken).clamp(min=-1)
            next_q = self.q(self.target_model, next_obs)
            next_logp = self.log_policy(next_q, next_obs)
            next_value = (next_logp.exp() * (next_q - learn.temperature * next_logp)).sum(1)
        value = select(self.q(self.model, obs), batch["action"])
        loss = huber(td_error(value, reward, batch["discount"], next_value)).mean()
        self.optimizer.step(loss)
        return {"total_loss": loss}

    def learn(self, batch):
        output = self.run_update(
            {key: batch.arrays[key] for key in ("obs", "action", "reward", "next_obs", "discount")}
        )
        if self.update_count % 100 == 0:
            move_target(self.target_model, self.model)
        return output
