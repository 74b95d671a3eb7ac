"""Small configs for the tests that compile. They share these, so that each graph is compiled once.

Budgets, seeds and the manager may be overridden freely. Shapes and the settings under `policy` are part of a graph.
"""

from typing import Any

CONFIGS: dict[str, dict[str, Any]] = {
    "dqn": {
        "version": 1,
        "max_env_step": 480,
        "env": {"env_id": "CartPole-v1", "collector_env_num": 2, "n_evaluator_episode": 2},
        "policy": {
            "type": "dqn",
            "nstep": 3,
            "priority": True,
            "priority_IS_weight": True,
            "obs_norm": True,
            "reward_norm": True,
            "random_collect_size": 40,
            "model": {"encoder_hidden_size_list": [32]},
            "collect": {"n_sample": 8},
            "learn": {"update_per_collect": 2, "batch_size": 16, "target_update_freq": 7, "grad_clip_value": 10},
            "eval": {"evaluator": {"eval_freq": 30}},
            "other": {
                "eps": {"type": "linear", "start": 1.0, "end": 0.1, "decay": 400},
                "replay_buffer": {"replay_buffer_size": 200, "anneal_step": 200},
            },
        },
    },
    "ppo": {
        "version": 1,
        "max_env_step": 512,
        "env": {"env_id": "CartPole-v1", "collector_env_num": 2, "n_evaluator_episode": 2},
        "policy": {
            "type": "ppo",
            "obs_norm": True,
            "reward_norm": True,
            "model": {"encoder_hidden_size_list": [32], "actor_head_hidden_size": 32, "critic_head_hidden_size": 32},
            "collect": {"n_sample": 32},
            "learn": {
                "epoch_per_collect": 3,
                "batch_size": 16,
                "learning_rate": {"start": 1e-3, "end": 1e-4, "decay": 600},
                "clip_ratio": {"start": 0.2, "end": 0.1, "decay": 600},
                "entropy_weight": {"type": "exp", "start": 0.02, "end": 0.0, "decay": 300},
            },
            "eval": {"evaluator": {"eval_freq": 30}},
        },
    },
    "sac": {
        "version": 1,
        "max_env_step": 480,
        "env": {"env_id": "Pendulum-v1", "collector_env_num": 2, "n_evaluator_episode": 1},
        "policy": {
            "type": "sac",
            "random_collect_size": 40,
            "transition_with_policy_data": False,
            "model": {"actor_head_hidden_size": 32, "critic_head_hidden_size": 32},
            "collect": {"n_sample": 8},
            "learn": {"update_per_collect": 2, "batch_size": 16},
            "eval": {"evaluator": {"eval_freq": 50}},
            "other": {"replay_buffer": {"replay_buffer_size": 200}},
        },
    },
}
