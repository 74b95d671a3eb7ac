# Not tuned: the settings of Mnih et al. (2015), with Adam and with epsilon falling to 0.01.
max_env_step: 1e7
env:
  env_id: dizoo.atari:AtariEnv
  kwargs: {game: pong, end_on_life_loss: true}
  collector_env_num: 4
  evaluator_env_num: 5
  n_evaluator_episode: 10
policy:
  type: dqn
  cuda: true
  discount_factor: 0.99
  nstep: 1
  random_collect_size: 50000
  model:
    encoder_hidden_size_list: [512]
    head_layer_num: 0
    dueling: false
  collect: {n_sample: 4}
  learn:
    update_per_collect: 1
    batch_size: 32
    learning_rate: 1e-4
    loss: huber
    double: false
    target_update_freq: 2500
    grad_clip_value: null
  eval:
    evaluator: {eval_freq: 62500}
  other:
    eps: {type: linear, start: 1.0, end: 0.01, decay: 1000000}
    replay_buffer: {replay_buffer_size: 1000000}
