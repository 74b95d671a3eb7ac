max_env_step: 3e5
env:
  env_id: dizoo.sparse:SparseMountainCar
  collector_env_num: 16
  evaluator_env_num: 25
  n_evaluator_episode: 50
policy:
  type: dqn
  discount_factor: 0.98
  nstep: 5
  obs_norm: true
  random_collect_size: 3200
  model:
    encoder_hidden_size_list: [64]
  collect: {n_sample: 64}
  learn:
    update_per_collect: 4
    batch_size: 64
    learning_rate: {start: 2e-3, end: 2e-4}
    target_update_freq: 50
    grad_clip_value: null
  eval:
    evaluator: {eval_freq: 1500}
  other:
    eps: {type: linear, start: 1.0, end: 0.05, decay: 10000}
    replay_buffer: {replay_buffer_size: 100000}
reward_model:
  intrinsic_reward_weight: {start: 0.02, end: 0, decay: 200000}
  hidden_size_list: [32, 32, 16]
  update_per_collect: 1
  batch_size: 128
  buffer_size: 100000
  obs_norm_clamp_min: -5
  obs_norm_clamp_max: 5
