# The defaults of R2D2. Lengthen the sequences if it must remember for longer.
max_env_step: 3e5
env:
  collector_env_num: 8
  evaluator_env_num: 5
  n_evaluator_episode: 10
policy:
  discount_factor: 0.99
  nstep: 3
  burnin_step: 4
  learn_unroll_len: 8
  obs_norm: true
  random_collect_size: 1000
  model:
    encoder_hidden_size_list: [64]
  collect: {n_sample: 4}
  learn: {update_per_collect: 2, batch_size: 32, learning_rate: 1e-3, target_theta: 0.02, grad_clip_value: 10}
  eval:
    evaluator: {eval_freq: 500}
  other:
    eps: {type: linear, start: 1.0, end: 0.05, decay: 30000}
    replay_buffer: {replay_buffer_size: 100000}
