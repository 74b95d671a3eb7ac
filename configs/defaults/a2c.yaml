# The defaults of A2C.
max_env_step: 1e6
env:
  collector_env_num: 8
  evaluator_env_num: 5
  n_evaluator_episode: 10
policy:
  discount_factor: 0.99
  obs_norm: true
  reward_norm: true
  model:
    share_encoder: false
    encoder_hidden_size_list: [64]
    activation: tanh
  collect: {n_sample: 128}
  learn: {batch_size: 128, entropy_weight: 0.001}
  eval:
    evaluator: {eval_freq: 200}
