# Not tuned: after Obando-Ceron and Castro (2021), on the encoder and the budget of minatar_breakout_dqn.
max_env_step: 5e5
env:
  env_id: MinAtar/Breakout-v1
  collector_env_num: 4
  evaluator_env_num: 10
  n_evaluator_episode: 20
policy:
  type: rainbow
  discount_factor: 0.99
  nstep: 3
  random_collect_size: 5000
  model:
    encoder_hidden_size_list: [128]
    head_layer_num: 0
    v_min: -100
    v_max: 100
    n_atom: 51
  collect: {n_sample: 4}
  learn:
    update_per_collect: 1
    batch_size: 32
    learning_rate: 2.5e-4
    target_update_freq: 250
    grad_clip_value: null
  eval:
    evaluator: {eval_freq: 5000}
  other:
    eps: {start: 0, end: 0}
    replay_buffer: {replay_buffer_size: 100000, alpha: 0.5, beta: 0.5, anneal_step: 0}
