# The defaults of IMPALA.
max_env_step: 1e6
env:
  collector_env_num: 8
  evaluator_env_num: 5
  n_evaluator_episode: 10
policy:
  unroll_len: 16
  obs_norm: true
  reward_norm: true
  model:
    share_encoder: false
    encoder_hidden_size_list: [64]
    activation: tanh
  collect: {n_sample: 16}
  learn: {update_per_collect: 2, batch_size: 32, learning_rate: 1e-3, entropy_weight: 0.003, grad_clip_value: 0.5}
  eval:
    evaluator: {eval_freq: 200}
