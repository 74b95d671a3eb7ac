# Fictitious play: the learner answers the whole pool, whose average strategy nears the equilibrium. Needs the games extra.
max_env_step: 5e5
env:
  type: matrix_game
  collector_env_num: 1024
  evaluator_env_num: 1
  n_evaluator_episode: 0
league:
  self_share: 0.0
  snapshot_freq: 10
  max_snapshots: 500
policy:
  type: ppo
  obs_norm: false
  reward_norm: false
  recompute_adv: false
  model:
    encoder_hidden_size_list: []
    actor_head_layer_num: 0
    critic_head_layer_num: 0
    share_encoder: true
    activation: relu
  collect: {n_sample: 1024}
  learn:
    epoch_per_collect: 10
    batch_size: 1024
    learning_rate: 0.05
    entropy_weight: {start: 0.6, end: 0.3}
    clip_ratio: 0.5
    adv_norm: false
    value_norm: false
    grad_clip_value: null
    target_kl: null
  eval:
    evaluator: {eval_freq: 1000}
