from easydict import EasyDict

main_config = EasyDict(
    exp_name="cartpole_ppo_seed0",
    env={"collector_env_num": 8, "evaluator_env_num": 5, "n_evaluator_episode": 5, "stop_value": 195},
    policy={
        "cuda": False,
        "action_space": "discrete",
        "model": {
            "obs_shape": 4,
            "action_shape": 2,
            "action_space": "discrete",
            "encoder_hidden_size_list": [64, 64, 128],
            "critic_head_hidden_size": 128,
            "actor_head_hidden_size": 128,
        },
        "learn": {
            "epoch_per_collect": 2,
            "batch_size": 64,
            "learning_rate": 0.001,
            "value_weight": 0.5,
            "entropy_weight": 0.01,
            "clip_ratio": 0.2,
            "learner": {"hook": {"save_ckpt_after_iter": 100}},
        },
        "collect": {"n_sample": 256, "unroll_len": 1, "discount_factor": 0.9, "gae_lambda": 0.95},
        "eval": {"evaluator": {"eval_freq": 100}},
    },
)
create_config = EasyDict(
    env={"type": "cartpole", "import_names": ["dizoo.classic_control.cartpole.envs.cartpole_env"]},
    env_manager={"type": "base"},
    policy={"type": "ppo"},
)
