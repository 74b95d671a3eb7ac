"""H2O: Niu et al. (2022), "When to Trust Your Simulator: Dynamics-Aware Hybrid Offline-and-Online Reinforcement
Learning".
"""

import numpy as np
import torch
from torch import Tensor

from ding_like.config.algorithms.h2o import H2OConfig
from ding_like.model.layers import MLP
from ding_like.model.moments import RunningMoments
from ding_like.policy.actor_critic import critic_outputs
from ding_like.policy.offline.base import repeat_rows, target_share
from ding_like.policy.offline.cql import ConservativePolicy
from ding_like.policy.optim import step_together
from ding_like.policy.replay import replay_columns
from ding_like.rl_utils.offline import weighted_soft_maximum
from ding_like.rl_utils.td import td_errors
from ding_like.utils.batch import Batch
from ding_like.utils.data_spec import DataSpec
from ding_like.utils.tree import Columns, TensorTree


class H2OPolicy(ConservativePolicy[H2OConfig]):
    """H2O: learns from real data together with an imperfect simulator.

    Two discriminators estimate how much likelier a step is in the simulator than in reality, as a log-ratio within ±4.
    Where that ratio is high, simulated rows get less weight and their values are pushed down. The actor and the
    temperature are SAC's.

    The config's top-level `simulator` section names the simulator. With it, `env` is optional and is used only for
    evaluation. Each round of simulation starts new episodes.
    """

    Config = H2OConfig
    splits_batches = False
    data_spec = DataSpec(("dataset", "simulator"))
    parts = ConservativePolicy.parts | {"dsa": "warm_start", "dsas": "warm_start"}
    metrics = (*ConservativePolicy.metrics, "discriminator_loss", "dynamics_ratio")

    def build(self) -> None:
        super().build()
        settings, (obs, actions) = self.settings, self.vector_sizes()
        self.dsa = MLP(obs + actions, settings.dsa_hidden_size_list, 2)
        self.dsas = MLP(2 * obs + actions, settings.dsas_hidden_size_list, 2)
        self.optimizer_dsa = self.optimizer_for(self.dsa.parameters(), settings.learn.learning_rate_dsa)
        self.optimizer_dsas = self.optimizer_for(self.dsas.parameters(), settings.learn.learning_rate_dsas)
        self.real_moments = RunningMoments([obs])

    def check_model(self, obs: TensorTree) -> None:
        self.require_vectors()
        super().check_model(obs)

    def track_observations(self, batch: Batch) -> None:
        super().track_observations(batch)
        self.real_moments.observe(torch.as_tensor(batch.arrays["obs"]))

    def simulator_actions(self, action: np.ndarray) -> np.ndarray:
        """Return what the simulator executes in place of some actions of `explore`."""
        if not self.settings.joint_noise_std:
            return action
        noise = self.settings.joint_noise_std * self.act_noise.standard_normal(action.shape, np.float32)
        return (action + noise / self.unit.numpy(force=True)).clip(-1, 1)

    def log_sim_real_ratio(self, obs: Tensor, action: Tensor, next_obs: Tensor) -> Tensor:
        """Return the log of how much likelier a step is in the simulator than in reality, [B]."""
        with torch.no_grad():
            logit = 2 * self.dsas(torch.cat([self.preprocess(obs), action, self.preprocess(next_obs)], 1)).tanh()
        return logit[:, 1] - logit[:, 0]

    def sim_divergence(self, obs: Tensor, action: Tensor, next_obs: Tensor, noise: Tensor) -> Tensor:
        """Return that log-ratio averaged over noise [N, B, S] on the next observation, and clipped, in float64."""
        learn, count = self.settings.learn, len(noise)
        around = next_obs + learn.s_prime_std_ratio * self.real_moments.var.sqrt().float() * noise
        ratios = self.log_sim_real_ratio(repeat_rows(obs, count), repeat_rows(action, count), around.flatten(0, 1))
        return ratios.view(count, -1).mean(0).double().clamp(learn.adaptive_weighting_min, learn.adaptive_weighting_max)

    def update_discriminators(self, both: dict[str, Tensor], noise: Tensor) -> Tensor:
        """`both` has real rows and then as many simulated ones. `noise` is [2 B, 2 S + A]."""
        obs, next_obs = self.preprocess(both["obs"]), self.preprocess(both["next_obs"])
        obs_noise, action_noise, next_noise = (self.settings.learn.noise_std_discriminator * noise).split(
            [obs.shape[1], self.actions.size, obs.shape[1]], 1
        )
        pair = torch.cat([obs + obs_noise, both["action"] + action_noise / self.unit], 1)
        by_pair = 2 * self.dsa(pair).tanh()
        by_step = by_pair + 2 * self.dsas(torch.cat([pair, next_obs + next_noise], 1)).tanh()
        real, simulated = (by_pair.log_softmax(1) + by_step.log_softmax(1)).chunk(2)
        loss = -(real[:, 0].mean() + simulated[:, 1].mean()) / 2
        step_together(loss, self.optimizer_dsa, self.optimizer_dsas)
        return loss

    def _gap(self, values: Tensor, log_weight: Tensor) -> Tensor:
        learn, (real, simulated) = self.settings.learn, values.chunk(2)
        if learn.use_variant:
            pushed = (log_weight.exp() * simulated).sum()
        else:
            pushed = weighted_soft_maximum(simulated, log_weight, learn.cql_temp)
        return (pushed - real.mean()).clamp(learn.cql_clip_diff_min, learn.cql_clip_diff_max)

    def update(
        self, real: Columns, simulated: Columns, noise: dict[str, Tensor], *, with_actor: bool
    ) -> dict[str, Tensor]:
        learn, rows = self.settings.learn, len(real["reward"])
        alpha = learn.alpha_multiplier * self.current_alpha(learn)
        both = {key: torch.cat([real[key], simulated[key]]) for key in real}
        obs, next_obs = self.preprocess(both["obs"]), self.preprocess(both["next_obs"])
        step, reward = (simulated["obs"], simulated["action"], simulated["next_obs"]), self.scale_reward(both["reward"])
        with torch.no_grad():
            next_action, next_logp = self.sample(*self.gaussian(next_obs), noise["actions"][0])
            next_value = self.lowest_q(self.target_model, next_obs, next_action)
            next_value = next_value - alpha * next_logp if learn.with_q_entropy else next_value

        # The TD errors of simulated rows, each weighted by how much likelier its step is in reality.
        ratio = torch.ones_like(simulated["reward"])
        if learn.use_td_target_ratio:
            ratio = (-self.log_sim_real_ratio(*step)).exp()
            ratio = ratio.clamp(learn.clip_dynamics_ratio_min, learn.clip_dynamics_ratio_max)
        values = torch.stack(self.q_values(self.model, obs, both["action"]))
        errors = td_errors(list(values[:, rows:]), reward[rows:], simulated["discount"], next_value[rows:])
        simulated_loss = (ratio * errors.square()).mean(1).sum()
        output = {"alpha": alpha, "dynamics_ratio": ratio.mean(), "target_q_value": next_value.mean()}

        # Their values are pushed down to those of real rows, hardest where the simulator is most wrong.
        if learn.use_value_regularization:
            weight = torch.ones_like(ratio)
            if learn.use_adaptive_weighting:
                weight = self.sim_divergence(*step, noise["around"])
            log_weight = (weight.log() - weight.sum().log()).float()
            gaps = torch.stack([self._gap(value, log_weight) for value in values])
            output["conservative_gap"] = gaps.detach().mean()
            if learn.with_lagrange:
                excess = learn.min_q_weight * (gaps - learn.lagrange_thresh)
                factor = self.log_lagrange.exp().clamp(max=1e6)
                self.optimizer_lagrange.step(-factor * excess.detach().mean())
                output["lagrange"] = factor.detach()
            penalty = output["lagrange"] * excess.sum() if learn.with_lagrange else learn.min_q_weight * gaps.sum()
            simulated_loss = simulated_loss + penalty

        errors = td_errors(list(values[:, :rows]), reward[:rows], real["discount"], next_value[:rows])
        critic_loss = errors.square().sum(0).mean() + simulated_loss
        self.optimizer_q.step(critic_loss)
        output |= critic_outputs(critic_loss, errors)

        output["discriminator_loss"] = self.update_discriminators(both, noise["inputs"])
        output["total_loss"] = critic_loss + output["discriminator_loss"]
        if not with_actor:
            return output

        # The actor and the temperature are SAC's, on all rows.
        action, logp = self.sample(*self.gaussian(obs), noise["actions"][1])
        policy_loss = (alpha * logp - self.lowest_q(self.model, obs, action)).mean()
        self.optimizer_policy.step(policy_loss)
        entropy = -logp.detach().mean()
        if learn.auto_alpha:
            target_entropy = -self.actions.size if learn.target_entropy is None else learn.target_entropy
            self.optimizer_alpha.step(self.log_alpha * (entropy - target_entropy))
        self.move_targets(learn)
        total = output["total_loss"] + policy_loss
        return output | {"total_loss": total, "policy_loss": policy_loss, "entropy": entropy}

    def learn(self, batch: Batch) -> Columns:
        learn, rows, (obs, actions) = self.settings.learn, len(batch), self.vector_sizes()
        parts = batch, self.generated_rows(batch, "simulator_rollouts")
        noise = {
            "actions": self.normal_noise(2, 2 * rows),
            "around": self.learn_noise.standard_normal((learn.sampling_n_next_states, rows, obs), np.float32),
            "inputs": self.learn_noise.standard_normal((2 * rows, 2 * obs + actions), np.float32),
        }
        actor_steps, wait = divmod(self.update_count, learn.actor_update_freq)
        output = self.run_update(*(replay_columns(part, self.settings) for part in parts), noise, with_actor=not wait)
        if not wait and (share := target_share(learn, actor_steps)) is not None:
            self.move_target_by(share)
        return output
