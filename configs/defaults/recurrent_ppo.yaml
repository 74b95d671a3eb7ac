# The defaults of recurrent PPO. Raise unroll_len if it must remember for longer.
max_env_step: 1e6
env:
  collector_env_num: 8
  evaluator_env_num: 5
  n_evaluator_episode: 10
policy:
  unroll_len: 16
  obs_norm: true
  reward_norm: true
  recompute_adv: false
  model:
    encoder_hidden_size_list: [64]
    activation: tanh
  collect: {n_sample: 1024}
  learn: {epoch_per_collect: 8, batch_size: 256, learning_rate: 1e-3, value_norm: false, target_kl: 0.05}
  eval:
    evaluator: {eval_freq: 640}
