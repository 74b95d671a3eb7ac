import torch.nn as nn
from easydict import EasyDict

main_config = EasyDict(
    exp_name="pendulum_ppo_seed0",
    env={
        "collector_env_num": 10,
        "evaluator_env_num": 5,
        "act_scale": True,
        "n_evaluator_episode": 5,
        "stop_value": -250,
    },
    policy={
        "cuda": False,
        "action_space": "continuous",
        "recompute_adv": True,
        "model": {
            "obs_shape": 3,
            "action_shape": 1,
            "encoder_hidden_size_list": [64, 64],
            "action_space": "continuous",
            "actor_head_layer_num": 0,
            "critic_head_layer_num": 0,
            "sigma_type": "independent",
            "activation": nn.Tanh(),
            "bound_type": "tanh",
        },
        "learn": {
            "epoch_per_collect": 10,
            "batch_size": 32,
            "learning_rate": 1e-3,
            "adv_norm": True,
            "value_norm": True,
            "ignore_done": True,
        },
        "collect": {"n_sample": 5000, "unroll_len": 1, "discount_factor": 0.9, "gae_lambda": 0.95},
        "eval": {"evaluator": {"eval_freq": 200}},
    },
)
create_config = EasyDict(
    env={"type": "pendulum", "import_names": ["dizoo.classic_control.pendulum.envs.pendulum_env"]},
    env_manager={"type": "subprocess"},
    policy={"type": "ppo"},
)
