# With policy.model.lstm_type=null, this is the baseline without memory.
max_env_step: 3e5
env:
  type: hidden_velocity_cartpole
  collector_env_num: 16
  evaluator_env_num: 20
  n_evaluator_episode: 20
  stop_value: 500
policy:
  type: r2d2
  discount_factor: 0.99
  nstep: 4
  burnin_step: 4
  learn_unroll_len: 8
  obs_norm: true
  random_collect_size: 1000
  model:
    encoder_hidden_size_list: [32]
  collect: {n_sample: 4}
  learn:
    batch_size: 32
    learning_rate: {start: 3e-3, end: 0}
    target_theta: 0.05
    grad_clip_value: 10
    update_per_collect: 1
  eval:
    evaluator: {eval_freq: 300}
  other:
    eps: {type: linear, start: 1.0, end: 0.03, decay: 30000}
    replay_buffer: {replay_buffer_size: 50000}
