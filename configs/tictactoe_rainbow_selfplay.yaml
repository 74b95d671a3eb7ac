# Without noisy layers and priorities, with which it learned this game more slowly. Needs the games extra.
max_env_step: 4e5
env:
  env_id: classic/tictactoe-v3
  collector_env_num: 64
  evaluator_env_num: 50
  n_evaluator_episode: 500
league:
  self_share: 0.3
  snapshot_freq: 500
  max_snapshots: 8
  scripted: [random]
  scripted_share: 0.2
policy:
  type: rainbow
  discount_factor: 1.0
  nstep: 1
  priority: false
  priority_IS_weight: false
  random_collect_size: 2000
  model: {obs_shape: 18, encoder_hidden_size_list: [128, 64], v_min: -1, v_max: 1, n_atom: 11, noise: false}
  collect: {n_sample: 64}
  learn:
    batch_size: 128
    update_per_collect: 2
    learning_rate: {start: 2e-3, end: 0}
    target_update_freq: 100
    grad_clip_value: null
  other:
    eps: {type: linear, start: 0.5, end: 0.1, decay: 1e5}
    replay_buffer: {replay_buffer_size: 50000}
