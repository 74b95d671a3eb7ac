from easydict import EasyDict

main_config = EasyDict(
    exp_name="pendulum_sac_seed0",
    seed=0,
    env={
        "collector_env_num": 10,
        "evaluator_env_num": 8,
        "act_scale": True,
        "n_evaluator_episode": 8,
        "stop_value": -250,
    },
    policy={
        "cuda": True,
        "priority": False,
        "random_collect_size": 1000,
        "model": {
            "obs_shape": 3,
            "action_shape": 1,
            "twin_critic": True,
            "action_space": "reparameterization",
            "actor_head_hidden_size": 128,
            "critic_head_hidden_size": 128,
        },
        "learn": {
            "update_per_collect": 1,
            "batch_size": 128,
            "learning_rate_q": 0.001,
            "learning_rate_policy": 0.001,
            "learning_rate_alpha": 0.0003,
            "ignore_done": True,
            "target_theta": 0.005,
            "discount_factor": 0.98,
            "auto_alpha": True,
        },
        "collect": {"n_sample": 10},
        "command": {},
        "eval": {"evaluator": {"eval_freq": 100}},
        "other": {"replay_buffer": {"replay_buffer_size": 100000}},
    },
)
create_config = EasyDict(
    env={"type": "pendulum", "import_names": ["dizoo.classic_control.pendulum.envs.pendulum_env"]},
    env_manager={"type": "base"},
    policy={"type": "sac", "import_names": ["ding.policy.sac"]},
)
