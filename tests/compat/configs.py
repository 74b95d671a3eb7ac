"""Small configs in DI-engine's form and spellings, one for each algorithm."""

# ruff: noqa: C408 (configs are written as their users write them)

import copy
from pathlib import Path

from easydict import EasyDict

from ding_like.config.tree import merge

ENVS = {
    "cartpole": ("classic_control.cartpole", dict(stop_value=195), dict(obs_shape=4, action_shape=2)),
    "pendulum": ("classic_control.pendulum", dict(act_scale=True, stop_value=-1), dict(obs_shape=3, action_shape=1)),
    "lunarlander": ("box2d.lunarlander", dict(env_id="LunarLander-v2"), dict(obs_shape=8, action_shape=4)),
    "bitflip": ("bitflip", dict(n_bits=4), dict(obs_shape=8, action_shape=4)),
}
SMALL = dict(encoder_hidden_size_list=[32, 32])
Q_LEARNING = dict(
    cuda=True,
    discount_factor=0.93,
    model=SMALL,
    learn=dict(update_per_collect=2, batch_size=16, learning_rate=2e-3, target_update_freq=20),
    collect=dict(n_sample=16, unroll_len=1),
    other=dict(eps=dict(type="linear", start=1.0, end=0.1, decay=500), replay_buffer=dict(replay_buffer_size=900)),
)
ON_POLICY = dict(
    action_space="discrete",
    model=dict(SMALL, action_space="discrete"),
    learn=dict(epoch_per_collect=2, batch_size=32, learning_rate=2e-3),
    collect=dict(n_sample=64, unroll_len=1, discount_factor=0.93, gae_lambda=0.9),
)
ACTOR_CRITIC = dict(
    random_collect_size=40,
    learn=dict(update_per_collect=2, batch_size=16, discount_factor=0.93, ignore_done=True),
    collect=dict(n_sample=8, collector=dict(collect_print_freq=50)),
    other=dict(replay_buffer=dict(replay_buffer_size=900, max_use=8)),
)
DETERMINISTIC = dict(ACTOR_CRITIC, model=dict(action_space="regression"))
POLICIES = {
    **dict.fromkeys(("dqn", "c51", "qrdqn", "iqn", "rainbow"), Q_LEARNING),
    **dict.fromkeys(("ppo", "a2c"), ON_POLICY),
    **dict.fromkeys(("ddpg", "td3"), DETERMINISTIC),
    "sac": ACTOR_CRITIC,
    "discrete_sac": merge(ACTOR_CRITIC, dict(collect=dict(env_num=2), other=dict(eps=dict(start=0.9, end=0.1)))),
    "r2d2": dict(
        discount_factor=0.93,
        nstep=2,
        burnin_step=2,
        learn_unroll_len=6,
        model=SMALL,
        learn=dict(update_per_collect=2, batch_size=4, target_update_theta=0.02, target_update_freq=700),
        collect=dict(n_sample=4, unroll_len=8, traj_len_inf=True, env_num=2),
        eval=dict(env_num=2),
        other=dict(replay_buffer=dict(replay_buffer_size=100)),
    ),
    "impala": dict(
        unroll_len=5,
        random_collect_size=6,
        model=SMALL,
        learn=dict(batch_size=4, discount_factor=0.93, grad_clip_type="clip_norm", clip_value=3, optim="adam"),
        collect=dict(n_sample=4, discount_factor=0.5, gae_lambda=0.5),
        other=dict(replay_buffer=dict(replay_buffer_size=100, max_use=16, sliced=True)),
    ),
}
LOGGED = dict(
    random_collect_size=40,
    learn=dict(train_epoch=3, batch_size=16, discount_factor=0.93),
    collect=dict(data_type="hdf5", data_path="expert_demos.hdf5"),
    other=dict(replay_buffer=dict(replay_buffer_size=900)),
)
HEADS = dict(twin_critic=True, actor_head_hidden_size=32, critic_head_hidden_size=32)
OFFLINE = {
    "cql": merge(LOGGED, dict(model=HEADS, learn=dict(min_q_weight=3.0, lagrange_thresh=-1.0), command=dict())),
    "td3_bc": merge(LOGGED, dict(model=HEADS, learn=dict(noise=True, alpha=2.0), collect=dict(noise_sigma=0.1))),
    "discrete_cql": merge(LOGGED, dict(model=dict(SMALL, num_quantiles=8), nstep=2, learn=dict(kappa=1.0))),
    "bc": merge(LOGGED, dict(model=SMALL, continuous=False, learn=dict(learning_rate=2e-3))),
}
RND = dict(intrinsic_reward_type="add", intrinsic_reward_weight=0.5, batch_size=8, update_per_collect=2)


def pair(algorithm, env=None, /, **changes):
    """Return `(main_config, create_config)`, with `changes` laid over the first."""
    env = env or ("pendulum" if algorithm in ("ddpg", "td3", "sac", "cql", "td3_bc") else "cartpole")
    package, own_keys, shapes = ENVS[env]
    main = dict(
        exp_name="run",
        env=dict(own_keys, collector_env_num=2, evaluator_env_num=2, n_evaluator_episode=2),
        policy=merge((POLICIES | OFFLINE)[algorithm], dict(model=shapes)),
    )
    create = dict(
        env=dict(type=env, import_names=[f"dizoo.{package}.envs.{env}_env"]),
        env_manager=dict(type="base"),
        policy=dict(type=algorithm),
    )
    return EasyDict(copy.deepcopy(merge(main, changes))), EasyDict(create)


def write_config(main, create, call="raise SystemExit('ran as a script')"):
    path = Path("my_config.py")
    path.write_text(
        f"from easydict import EasyDict\nmain_config = EasyDict({main})\ncreate_config = EasyDict({create})\n"
        f"if __name__ == '__main__':\n    {call}\n"
    )
    return path
