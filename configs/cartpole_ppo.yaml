max_env_step: 1e5
env:
  env_id: CartPole-v1
  collector_env_num: 10
  evaluator_env_num: 10
  n_evaluator_episode: 10
policy:
  type: ppo
  discount_factor: 0.98
  obs_norm: false
  reward_norm: false
  recompute_adv: false
  model:
    share_encoder: false
    encoder_hidden_size_list: [64]
    activation: tanh
  collect: {n_sample: 250, gae_lambda: 0.8}
  learn:
    epoch_per_collect: 10
    batch_size: 250
    learning_rate: {start: 2e-3, end: 0}
    clip_ratio: {start: 0.2, end: 0.02}
    value_norm: false
    target_kl: null
  eval:
    evaluator: {eval_freq: 400}
