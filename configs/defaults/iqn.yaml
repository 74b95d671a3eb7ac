# The defaults of IQN.
max_env_step: 2e5
env:
  collector_env_num: 4
  evaluator_env_num: 5
  n_evaluator_episode: 10
policy:
  discount_factor: 0.99
  nstep: 3
  random_collect_size: 1000
  model:
    encoder_hidden_size_list: [128]
    num_quantiles: 8
    quantile_embedding_size: 64
  collect: {n_sample: 8}
  learn: {update_per_collect: 2, batch_size: 128, learning_rate: 5e-4, target_update_freq: 100, grad_clip_value: 10}
  other:
    eps: {type: linear, start: 1.0, end: 0.05, decay: 20000}
    replay_buffer: {replay_buffer_size: 100000}
