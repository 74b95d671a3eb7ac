# Needs the games extra. The evaluations' opponent is never trained against.
max_env_step: 1e6
env:
  env_id: classic/connect_four-v3
  collector_env_num: 256
  evaluator_env_num: 50
  n_evaluator_episode: 200
league:
  self_share: 0.8
  opponents: hardest
  snapshot_freq: 1000
  max_snapshots: 6
  evaluate_against: dizoo.games:win_or_block
policy:
  type: ppo
  discount_factor: 0.95
  obs_norm: false
  reward_norm: false
  recompute_adv: false
  model: {type: board_vac, moves: columns, channels: 32, kernel_sizes: [7, 1]}
  collect: {n_sample: 4096, gae_lambda: 0.6}
  learn:
    epoch_per_collect: 2
    batch_size: 256
    learning_rate: {start: 5e-3, end: 0}
    entropy_weight: {start: 0.1, end: 0.03}
    value_norm: true
    target_kl: null
  eval:
    evaluator: {eval_freq: 1000}
