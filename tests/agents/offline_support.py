"""A small env, its data, and small agents with settings that all differ from their defaults."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from ding_like.agents.offline import LeaEnv, ReplayBuffer, get_agent

STATES = spaces.Box(-np.inf, np.inf, (3,), np.float32)
# Off centre and uneven, so that a forgotten change of units shows.
BOX = spaces.Box(np.float32([-1, 0]), np.float32([3, 1]))
CHOICES = spaces.Discrete(3, start=-1)


class Drift(gymnasium.Env):
    """Terminates when the first entry passes 12, and runs out of time after 7 steps."""

    observation_space = STATES

    def __init__(self, action_space=BOX):
        self.action_space, self.executed = action_space, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.age = self.np_random.normal(5, 3, 3).astype(np.float32), 0
        return self.state, {}

    def step(self, action):
        self.executed.append(action)
        self.state += np.resize(action, 3)  # In place, as some simulators do.
        self.age += 1
        return self.state, float(self.state[1]), bool(self.state[0] > 12), self.age == 7, {}


def columns(space=BOX, rows=200):
    rng = np.random.default_rng(0)
    state = rng.normal(5, 3, (rows, 3))
    shape = (2, rows, 2)
    action, later = rng.uniform(BOX.low, BOX.high, shape) if space is BOX else rng.integers(-1, 2, (2, rows, 1))
    next_state = state + action[:, :1]
    rest = {"reward": next_state[:, 1], "done": rng.random(rows) < 0.2}
    return {"state": state, "action": action, "next_state": next_state, "next_action": later} | rest


def buffer_of(given):
    buffer = ReplayBuffer(given["state"].shape[1], given["action"].shape[1], len(given["state"]))
    buffer.add_transitions(**given)
    return buffer


SHARED = {"batch_size": 12, "weight_decays": 0.01, "update_freq": 2, "update_rate": 0.3, "discount": 0.9}
Q, P = {"q": [[9, 8], 3]}, {"p": [[7]]}
TD3 = {"policy_noise": 0.4, "update_actor_freq": 3, "noise_clip": 0.3, "alpha": 1.5}
H2O_RENAMED = {
    "update_actor_freq": 2,
    "log_alpha_init_value": -1.0,
    "log_alpha_prime_init_value": 0.5,
    "target_entropy": -0.7,
    "backup_entropy": True,
    "cql_lagrange": True,
    "cql_target_action_gap": 0.2,
}
H2O_LEARN = {
    "alpha_multiplier": 0.5,
    "sampling_n_next_states": 3,
    "s_prime_std_ratio": 0.6,
    "noise_std_discriminator": 0.3,
    "cql_temp": 2.0,
    "cql_clip_diff_min": -5.0,
    "cql_clip_diff_max": 6.0,
    "min_q_weight": 0.4,
    "clip_dynamics_ratio_min": 0.9,
    "clip_dynamics_ratio_max": 1.1,
    "adaptive_weighting_min": 0.01,
    "adaptive_weighting_max": 0.2,
}
H2O_OFF = dict.fromkeys(("use_td_target_ratio", "use_adaptive_weighting"), False) | {"use_variant": True}
SIMULATION = {"rollout_sim_freq": 4, "rollout_sim_num": 20, "joint_noise_std": 0.1, "max_traj_length": 5}
PLAN = {"pred_len": 2, "pop_size": 9, "kappa": 2.0, "noise_sigma": 0.4, "beta": 0.5, "n_action_samples": 3}
PLAN |= {"uncertainty_percentile": 60}
JUDGES = {"dsa": [[6]], "dsas": [[5]]}
CASES = {
    "bc": (P, {}),
    "bc/discrete": (P, {}),
    "td3_bc": (Q | P, TD3),
    "iql": (Q | P | {"v": [[6]]}, {"temperature": 0.5, "expectile": 0.6, "cosine_decay_steps": 10}),
    "doge": (Q | P | {"distance": [[6]]}, TD3 | {"N": 4, "initial_lambda": 3, "lambda_lr": 0.1, "train_d_steps": 5}),
    "cql": (
        Q | P,
        {"conservative_weight": 2.0, "n_action_samples": 3, "lagrange": True, "alpha_threshold": 0.5}
        | {"soft_q_backup": True},
    ),
    "cql/discrete": ({"q": [[9, 8]]}, {"conservative_weight": 2.0, "update_rate": 1.0}),
    "h2o": (Q | P | JUDGES, H2O_RENAMED | H2O_LEARN | SIMULATION),
    "h2o/off": (Q | P | JUDGES, H2O_OFF | SIMULATION | {"automatic_entropy_tuning": False, "log_alpha_init_value": 2}),
    "dmil": (
        P | {"f": [[6]], "d": [[5]]},
        {"alpha1": 11, "alpha2": 12, "train_f_steps": 2, "rollout_freq": 3, "rollout_size": 7},
    ),
    "mopp": (Q | {"p": [[7], 2]}, PLAN),
}
RATES = {"q": 1e-2, "p": 2e-2, "v": 3e-2, "distance": 4e-2, "dsa": 5e-2, "dsas": 6e-2, "f": 7e-3, "d": 8e-3}
LEARNED = {"state_dim": 3, "action_dim": 2, "hidden_size_list": [6], "members": 2, "batch_size": 8}


def space_of(case):
    return CHOICES if case.endswith("discrete") else BOX


def hyper_params(case, optimizer="adam"):
    sizes, own = CASES[case]
    optimizers = {role: [optimizer, RATES[role]] for role in sizes}
    if case in ("cql", "h2o"):
        optimizers |= {"alpha": [optimizer, 0.11], "alpha_prime": [optimizer, 0.12]}
    return SHARED | own | {"model_params": sizes, "optimizers": optimizers}


def env_of(case, **functions):
    if case != "mopp":
        return Drift(space_of(case))
    env = LeaEnv(LEARNED | {"action_min": BOX.low, "action_max": BOX.high}, **functions)
    env.fit(buffer_of(columns()), 3)
    return env


def make(case, seed=0, optimizer="adam", kind=None, **changes):
    torch.manual_seed(seed)
    given = {"env": env_of(case), "train_data": buffer_of(columns(space_of(case)))} | hyper_params(case, optimizer)
    return (kind or get_agent(case.split("/")[0]))(**given | changes)


def train(agent, steps):
    for _ in range(steps):
        agent.train_step()
    return agent


def tensors(module):
    return {key: value.clone() for key, value in module.state_dict().items() if isinstance(value, torch.Tensor)}


def assert_same(first, second, tolerance=0):
    torch.testing.assert_close(tensors(first), tensors(second), rtol=tolerance, atol=tolerance)
