max_env_step: 3e5
env:
  env_id: CartPole-v1
  collector_env_num: 10
  evaluator_env_num: 10
  n_evaluator_episode: 20
  stop_value: 500
policy:
  type: a2c
  discount_factor: 0.98
  obs_norm: false
  reward_norm: false
  model:
    share_encoder: false
    encoder_hidden_size_list: [64]
    activation: tanh
  collect: {n_sample: 100, gae_lambda: 0.9}
  learn:
    batch_size: 100
    learning_rate: {start: 2e-3, end: 0}
    entropy_weight: 0.001
    value_norm: true
    adv_norm: true
  eval:
    evaluator: {eval_freq: 150}
