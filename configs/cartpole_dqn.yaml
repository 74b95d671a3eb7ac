max_env_step: 5e4
env:
  env_id: CartPole-v1
  collector_env_num: 4
  evaluator_env_num: 10
  n_evaluator_episode: 20
policy:
  type: dqn
  discount_factor: 0.99
  nstep: 1
  random_collect_size: 1000
  model:
    encoder_hidden_size_list: [128]
  collect: {n_sample: 20}
  learn:
    update_per_collect: 10
    batch_size: 64
    learning_rate: {start: 2e-3, end: 0}
    grad_clip_value: 10
    target_update_freq: 50
  eval:
    evaluator: {eval_freq: 1500}
  other:
    eps: {type: linear, start: 1.0, end: 0.04, decay: 8000}
    replay_buffer: {replay_buffer_size: 50000}
