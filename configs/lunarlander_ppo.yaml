# Needs the box2d extra.
max_env_step: 1e6
env:
  env_id: LunarLander-v3
  collector_env_num: 16
  evaluator_env_num: 10
  n_evaluator_episode: 20
policy:
  type: ppo
  discount_factor: 0.999
  obs_norm: true
  reward_norm: true
  recompute_adv: false
  model:
    share_encoder: false
    encoder_hidden_size_list: [64]
    activation: tanh
  collect: {n_sample: 4000, gae_lambda: 0.98}
  learn:
    epoch_per_collect: 8
    batch_size: 250
    learning_rate: {start: 1e-3, end: 0}
    entropy_weight: 0.01
    value_norm: false
    target_kl: null
  eval:
    evaluator: {eval_freq: 2500}
