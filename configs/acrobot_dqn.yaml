max_env_step: 1e5
env:
  env_id: Acrobot-v1
  collector_env_num: 4
  evaluator_env_num: 25
  n_evaluator_episode: 50
policy:
  type: dqn
  discount_factor: 0.99
  nstep: 3
  obs_norm: true
  random_collect_size: 1000
  model:
    encoder_hidden_size_list: [128]
  collect: {n_sample: 20}
  learn:
    update_per_collect: 10
    batch_size: 128
    learning_rate: {start: 1e-3, end: 0}
    grad_clip_value: 10
    target_update_freq: 200
  eval:
    evaluator: {eval_freq: 2500}
  other:
    eps: {type: linear, start: 1.0, end: 0.05, decay: 12000}
    replay_buffer: {replay_buffer_size: 100000}
