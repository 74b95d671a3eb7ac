# Needs the games extra.
max_env_step: 1e6
env:
  env_id: classic/tictactoe-v3
  collector_env_num: 128
  evaluator_env_num: 50
  n_evaluator_episode: 500
league:
  self_share: 0.5
  snapshot_freq: 500
  max_snapshots: 8
  scripted: [random]
  scripted_share: 0.5
policy:
  type: ppo
  discount_factor: 1.0
  obs_norm: false
  reward_norm: false
  recompute_adv: false
  model:
    obs_shape: 18
    encoder_hidden_size_list: [128, 128]
    actor_head_layer_num: 0
    critic_head_layer_num: 0
    share_encoder: true
    activation: relu
  collect: {n_sample: 2048, gae_lambda: 0.8}
  learn:
    epoch_per_collect: 3
    batch_size: 256
    learning_rate: {start: 2e-3, end: 0}
    entropy_weight: {start: 0.2, end: 0.05}
    value_norm: true
    target_kl: null
  eval:
    evaluator: {eval_freq: 1000}
