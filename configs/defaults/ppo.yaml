# The defaults of PPO.
max_env_step: 1e6
env:
  collector_env_num: 8
  evaluator_env_num: 5
  n_evaluator_episode: 10
policy:
  obs_norm: true
  reward_norm: true
  recompute_adv: false
  model:
    share_encoder: false
    encoder_hidden_size_list: [64]
    activation: tanh
  collect: {n_sample: 1024}
  learn: {epoch_per_collect: 10, batch_size: 128, learning_rate: 1e-3, value_norm: false, target_kl: 0.05}
  eval:
    evaluator: {eval_freq: 800}
