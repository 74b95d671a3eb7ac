max_env_step: 3e5
env:
  env_id: CartPole-v1
  collector_env_num: 16
  evaluator_env_num: 20
  n_evaluator_episode: 20
  stop_value: 500
policy:
  type: impala
  discount_factor: 0.99
  unroll_len: 16
  obs_norm: true
  reward_norm: true
  model:
    share_encoder: false
    encoder_hidden_size_list: [64]
    activation: tanh
  collect: {n_sample: 16}
  learn:
    update_per_collect: 2
    batch_size: 32
    learning_rate: {start: 2e-3, end: 0}
    entropy_weight: 0.01
    grad_clip_value: 0.5
  eval:
    evaluator: {eval_freq: 200}
