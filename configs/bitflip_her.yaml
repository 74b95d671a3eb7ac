max_env_step: 8e4
env:
  type: bitflip
  n_bits: 15
  collector_env_num: 16
  evaluator_env_num: 25
  n_evaluator_episode: 100
policy:
  type: dqn
  discount_factor: 0.9
  nstep: 1
  random_collect_size: 1000
  model:
    encoder_hidden_size_list: [256]
    head_layer_num: 0
  collect: {n_sample: 64}
  learn:
    update_per_collect: 8
    batch_size: 128
    learning_rate: 2e-3
    target_update_freq: 100
    grad_clip_value: null
  eval:
    evaluator: {eval_freq: 1000}
  other:
    eps: {type: linear, start: 1.0, end: 0.1, decay: 20000}
    replay_buffer: {replay_buffer_size: 100000}
    her: {her_strategy: future, her_replay_k: 4}
