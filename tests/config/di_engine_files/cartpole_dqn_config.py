from easydict import EasyDict

main_config = EasyDict(
    exp_name="cartpole_dqn_seed0",
    env={
        "collector_env_num": 8,
        "evaluator_env_num": 5,
        "n_evaluator_episode": 5,
        "stop_value": 195,
        "replay_path": "cartpole_dqn_seed0/video",
    },
    policy={
        "cuda": False,
        "load_path": "cartpole_dqn_seed0/ckpt/ckpt_best.pth.tar",
        "model": {"obs_shape": 4, "action_shape": 2, "encoder_hidden_size_list": [128, 128, 64], "dueling": True},
        "nstep": 1,
        "discount_factor": 0.97,
        "learn": {"update_per_collect": 5, "batch_size": 64, "learning_rate": 0.001},
        "collect": {"n_sample": 8},
        "eval": {"evaluator": {"eval_freq": 40}},
        "other": {
            "eps": {"type": "exp", "start": 0.95, "end": 0.1, "decay": 10000},
            "replay_buffer": {"replay_buffer_size": 20000},
        },
    },
)
create_config = EasyDict(
    env={"type": "cartpole", "import_names": ["dizoo.classic_control.cartpole.envs.cartpole_env"]},
    env_manager={"type": "base"},
    policy={"type": "dqn"},
    replay_buffer={"type": "deque", "import_names": ["ding.data.buffer.deque_buffer_wrapper"]},
)

if __name__ == "__main__":
    from ding.entry import serial_pipeline

    serial_pipeline((main_config, create_config), seed=0)
