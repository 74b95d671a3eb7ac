"""An on-policy algorithm that extends `Policy` alone, as the tutorial describes, trains from the command line."""

import numpy as np
import pytest
import torch

from ding_like import load_policy
from ding_like.config import schema
from ding_like.policy import DataSpec, Policy
from ding_like.policy.optim import Adam
from tests.entry.support import TINY, result_of, succeed, write_config


class Reinforce(Policy):
    Config = schema.PolicyConfig
    default_model = "dqn"
    data_spec = DataSpec(sources=("rollout",))

    def build(self):
        self.optimizer = Adam(self.model.parameters(), 0.01)

    def check_model(self, obs):
        assert self.model(obs)["logit"].shape[1] == self.actions.size

    def network_output(self, obs):
        return self.model(self.preprocess(obs))

    def update(self, batch):
        logp = self.actions.distribution(self.network_output(batch["obs"])["logit"]).log_prob(batch["action"])
        loss = -(logp * batch["return_"]).mean()
        self.optimizer.step(loss)
        return {"total_loss": loss}

    def learn(self, batch):
        rows = batch.arrays
        assert rows["traj_flag"].tolist() == [*(np.diff(rows["env_data_id"]) != 0), True]
        episodes = np.split(rows["reward"], np.flatnonzero(rows["traj_flag"])[:-1] + 1)
        returns = np.concatenate([rewards[::-1].cumsum()[::-1] for rewards in episodes])
        return self.run_update({"obs": rows["obs"], "action": rows["action"], "return_": returns})


@pytest.mark.parametrize("collect", [{"n_sample": 16}, {"n_episode": 1}], ids=["steps", "episodes"])
def test_it_gets_each_collection_with_its_ends_and_its_normaliser_follows(collect):
    policy = {"type": f"{__name__}:Reinforce", "model": TINY["policy"]["model"], "collect": collect, "obs_norm": True}
    env = TINY["env"] | {"n_evaluator_episode": 0}
    succeed("train", write_config(policy=policy, env=env, runtime={"executor": "eager"}))
    assert result_of("run")["train_iter"] > 1
    obs = torch.full((1, 4), 0.1)
    assert not torch.allclose(load_policy("run").policy.preprocess(obs), obs, atol=0.1)
