# Not tuned: after Young and Tian (2019), with Adam and one update in 4 steps as in Obando-Ceron and Castro (2021).
max_env_step: 5e5
env:
  env_id: MinAtar/Breakout-v1
  collector_env_num: 4
  evaluator_env_num: 10
  n_evaluator_episode: 20
policy:
  type: dqn
  discount_factor: 0.99
  nstep: 1
  random_collect_size: 5000
  model:
    encoder_hidden_size_list: [128]
    head_layer_num: 0
    dueling: false
  collect: {n_sample: 4}
  learn:
    update_per_collect: 1
    batch_size: 32
    learning_rate: 2.5e-4
    loss: huber
    double: false
    target_update_freq: 250
    grad_clip_value: null
  eval:
    evaluator: {eval_freq: 5000}
  other:
    eps: {type: linear, start: 1.0, end: 0.1, decay: 100000}
    replay_buffer: {replay_buffer_size: 100000}
