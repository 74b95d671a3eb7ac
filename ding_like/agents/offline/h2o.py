"""H2O, with the rollouts in its simulator."""

import math
from typing import Any

import gymnasium
import numpy as np
from torch import Tensor

from ding_like.agents.arrays import Values, checked_rows, like
from ding_like.agents.offline.model_free import SOFT_ROLES
from ding_like.agents.offline.policy_agent import TARGETS, PolicyAgent, Role
from ding_like.agents.offline.replay import ReplayBuffer
from ding_like.envs.single.adapter import as_gymnasium_env
from ding_like.policy.offline.h2o import H2OPolicy
from ding_like.spaces import UnitBox, action_spec
from ding_like.utils.errors import ConfigError, EnvError
from ding_like.utils.objects import has_methods

_UNCHANGED = (
    *("alpha_multiplier", "sampling_n_next_states", "s_prime_std_ratio", "noise_std_discriminator", "cql_temp"),
    *("cql_clip_diff_min", "cql_clip_diff_max", "min_q_weight", "use_td_target_ratio", "use_value_regularization"),
    *("use_adaptive_weighting", "use_variant", "clip_dynamics_ratio_min", "clip_dynamics_ratio_max"),
    *("adaptive_weighting_min", "adaptive_weighting_max"),
)


class H2OAgent(PolicyAgent):
    """H2O (Niu et al., 2022): learns from real data and from `env`, an imperfect simulator.

    The simulator's `step` may return five values or four. With four, mark a time limit with
    `info["TimeLimit.truncated"]`. The agent seeds each episode, so a resume is exact if the seed determines the
    episode.

    The roles are `q` (two critics), `p`, and the discriminators `dsa` and `dsas`. `optimizers` also takes `alpha` and
    `alpha_prime`. An argument means the same as the `h2o` key of that name in the config reference, except for these.

    Args:
        update_actor_freq: The key `actor_update_freq`.
        automatic_entropy_tuning: The key `auto_alpha`. If it is off, the entropy's weight is `alpha_multiplier`.
        log_alpha_init_value: The logarithm of the key `alpha`.
        log_alpha_prime_init_value: The logarithm of the key `initial_lagrange`.
        target_entropy: Any value from 0 up means minus the size of an action.
        backup_entropy: The key `with_q_entropy`.
        cql_lagrange: The key `with_lagrange`.
        cql_target_action_gap: The key `lagrange_thresh`.

    The methods that are spelled `dynacmis`, as in D2C, can also be spelled `dynamics`.
    """

    _name, _algorithm = "h2o", H2OPolicy
    _policy: H2OPolicy
    _roles = SOFT_ROLES | {name: Role(f"_{name}", f"{name}_hidden_size_list") for name in ("dsa", "dsas")}
    _keys = TARGETS | {
        **{name: name for name in ("rollout_sim_freq", "rollout_sim_num", "joint_noise_std", "max_traj_length")},
        **{name: f"learn.{name}" for name in _UNCHANGED},
        "update_actor_freq": "learn.actor_update_freq",
        "automatic_entropy_tuning": "learn.auto_alpha",
        "backup_entropy": "learn.with_q_entropy",
        "cql_lagrange": "learn.with_lagrange",
        "cql_target_action_gap": "learn.lagrange_thresh",
    }

    def __init__(
        self,
        update_actor_freq: int = 1,
        rollout_sim_freq: int = 1000,
        rollout_sim_num: int = 1000,
        automatic_entropy_tuning: bool = True,
        log_alpha_init_value: float = 0.0,
        log_alpha_prime_init_value: float = 1.0,
        target_entropy: float = 0.0,
        backup_entropy: bool = False,
        alpha_multiplier: float = 1.0,
        sampling_n_next_states: int = 10,
        s_prime_std_ratio: float = 1.0,
        noise_std_discriminator: float = 0.1,
        cql_lagrange: bool = False,
        cql_target_action_gap: float = 1.0,
        cql_temp: float = 1.0,
        cql_clip_diff_min: float = -1000,
        cql_clip_diff_max: float = 1000,
        min_q_weight: float = 0.01,
        use_td_target_ratio: bool = True,
        use_value_regularization: bool = True,
        use_adaptive_weighting: bool = True,
        use_variant: bool = False,
        clip_dynamics_ratio_min: float = 1e-05,
        clip_dynamics_ratio_max: float = 1.0,
        adaptive_weighting_min: float = 1e-45,
        adaptive_weighting_max: float = 10,
        joint_noise_std: float = 0.0,
        max_traj_length: int = 1000,
        **kwargs: object,
    ) -> None:
        super().__init__(locals(), **kwargs)
        self._simulator: gymnasium.Env | None = None
        self._query_rng = np.random.default_rng(0)  # Separate, so that a query does not change training.

    def _settings(self) -> dict[str, Any]:
        given = self._arguments
        return super()._settings() | {
            "learn.alpha": math.exp(given["log_alpha_init_value"]) if given["automatic_entropy_tuning"] else 1.0,
            "learn.initial_lagrange": math.exp(given["log_alpha_prime_init_value"]),
            "learn.target_entropy": None if given["target_entropy"] >= 0 else given["target_entropy"],
        }

    def log_sim_real_dynacmis_ratio(self, states: Values, actions: Values, next_states: Values) -> Any:
        """Return the log of how much likelier each step is in the simulator than in reality, [B]."""
        return like(states, self._policy.log_sim_real_ratio(*self._steps(states, actions, next_states)))

    def real_sim_dynacmis_ratio(self, states: Values, actions: Values, next_states: Values) -> Any:
        """Return how much likelier each step is in reality than in the simulator, unclipped, [B]."""
        return like(states, (-self._policy.log_sim_real_ratio(*self._steps(states, actions, next_states))).exp())

    log_sim_real_dynamics_ratio, real_sim_dynamics_ratio = log_sim_real_dynacmis_ratio, real_sim_dynacmis_ratio

    def kl_sim_divergence(self, states: Values, actions: Values, next_states: Values) -> Any:
        """Return `log_sim_real_dynamics_ratio` averaged over perturbed next states, and clipped, [B]."""
        steps = self._steps(states, actions, next_states)
        shape = self._policy.settings.learn.sampling_n_next_states, *steps[0].shape
        noise = like(steps[0], self._query_rng.standard_normal(shape, np.float32))
        return like(states, self._policy.sim_divergence(*steps, noise).float())

    def _steps(self, states: Values, actions: Values, next_states: Values) -> tuple[Tensor, Tensor, Tensor]:
        obs = checked_rows("states", states, self._s_dim)
        action = self._from_env(checked_rows("actions", actions, self._a_dim, count=len(obs)))
        next_obs = checked_rows("next_states", next_states, self._s_dim, count=len(obs))
        return like(self._a_max, obs), like(self._a_max, action), like(self._a_max, next_obs)

    def _generated(self) -> ReplayBuffer:
        settings = self._policy.settings
        if self._empty_dataset is None:
            self._empty_dataset = ReplayBuffer(self._s_dim, self._a_dim, settings.model_buffer_size)
        if not self._empty_dataset.size or self._policy.update_count % settings.rollout_sim_freq == 0:
            self._empty_dataset.add_transitions(**self._simulate(settings.rollout_sim_num, settings.max_traj_length))
        return self._empty_dataset

    def _simulate(self, steps: int, max_length: int) -> dict[str, np.ndarray]:
        """Each episode begins from a seed of the agent's, so that no state of the simulator has to be saved."""
        if self._simulator is None:
            if not has_methods(self._env, "step"):
                raise ConfigError("H2OAgent also learns from a simulator. To train, give one as env.")
            self._simulator = as_gymnasium_env(self._env)
        env, policy, age = self._simulator, self._policy, 0
        executed = action_spec(env.action_space) if isinstance(env.action_space, UnitBox) else policy.actions
        states, next_states = np.empty((2, steps, self._s_dim), np.float32)
        actions, (rewards, ends) = np.empty((steps, self._a_dim), np.float32), np.empty((2, steps), np.float32)
        for step in range(steps):
            if age:
                states[step] = next_states[step - 1]
            else:
                self._record(states, step, env.reset(seed=int(self._rng.integers(2**31)))[0])
            actions[step] = (action := policy.explore(states[step : step + 1])["action"])[0]
            obs, reward, terminated, truncated, _ = env.step(executed.to_env(policy.simulator_actions(action))[0])
            self._record(next_states, step, obs)
            rewards[step], ends[step] = np.asarray(reward).item(), bool(terminated)
            age = 0 if terminated or truncated else (age + 1) % max_length
        if not np.isfinite(rewards).all():
            raise EnvError("The simulator gave a reward that is NaN or inf. Check its step().")
        next_actions = policy.actions.scale(policy.exploit(next_states)["action"])
        rows = {"state": states, "action": policy.actions.scale(actions), "reward": rewards, "done": ends}
        return rows | {"next_state": next_states, "next_action": next_actions}

    def _record(self, column: np.ndarray, step: int, obs: object) -> None:
        self._policy.observations.write(column, step, obs)
        if not np.isfinite(column[step]).all():
            raise EnvError(f"The simulator gave the observation {column[step]}. Check its reset() and step().")
