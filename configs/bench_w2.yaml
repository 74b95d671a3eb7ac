# Speed workload W2: plain DQN (not double, not dueling), 8 envs, one update of 64 per 8 steps, 64x64, no evaluation.
max_env_step: 100000
env:
  env_id: CartPole-v1
  collector_env_num: 8
  evaluator_env_num: 1
  n_evaluator_episode: 0
policy:
  type: dqn
  discount_factor: 0.99
  nstep: 1
  random_collect_size: 0
  model:
    encoder_hidden_size_list: [64, 64]
    head_layer_num: 0
    dueling: false
  collect: {n_sample: 8}
  learn:
    update_per_collect: 1
    batch_size: 64
    learning_rate: 1e-3
    double: false
    loss: huber
    grad_clip_value: 10
    target_update_freq: 100
  other:
    eps: {type: linear, start: 1.0, end: 0.05, decay: 10000}
    replay_buffer: {replay_buffer_size: 100000}
runtime: {executor: compiled, threads: 1}
