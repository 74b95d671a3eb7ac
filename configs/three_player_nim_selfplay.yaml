# Needs the games extra.
max_env_step: 1e5
env:
  type: three_player_nim
  collector_env_num: 64
  evaluator_env_num: 30
  n_evaluator_episode: 300
league:
  snapshot_freq: 100
  max_snapshots: 8
  scripted: [random]
policy:
  type: ppo
  discount_factor: 1.0
  obs_norm: false
  reward_norm: false
  recompute_adv: false
  model:
    encoder_hidden_size_list: [64]
    actor_head_layer_num: 0
    critic_head_layer_num: 0
    share_encoder: true
    activation: relu
  collect: {n_sample: 1024, gae_lambda: 0.8}
  learn:
    epoch_per_collect: 3
    batch_size: 256
    learning_rate: {start: 3e-3, end: 0}
    entropy_weight: 0.05
    value_norm: true
    target_kl: null
  eval:
    evaluator: {eval_freq: 200}
