# The published settings (Schulman et al., 2017), with both normalisers. Needs the mujoco extra.
max_env_step: 1e6
env:
  env_id: Hopper-v5
  collector_env_num: 8
  evaluator_env_num: 10
  n_evaluator_episode: 10
policy:
  type: ppo
  obs_norm: true
  reward_norm: true
  recompute_adv: false
  model:
    share_encoder: false
    encoder_hidden_size_list: [64]
    activation: tanh
  collect: {n_sample: 2048}
  learn:
    epoch_per_collect: 10
    batch_size: 64
    learning_rate: {start: 3e-4, end: 0}
    value_norm: false
    target_kl: null
  eval:
    evaluator: {eval_freq: 12800}
