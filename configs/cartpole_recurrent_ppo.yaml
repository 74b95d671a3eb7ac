max_env_step: 3e5
env:
  env_id: CartPole-v1
  collector_env_num: 16
  evaluator_env_num: 20
  n_evaluator_episode: 20
  stop_value: 500
policy:
  type: recurrent_ppo
  discount_factor: 0.98
  unroll_len: 8
  obs_norm: true
  reward_norm: false
  recompute_adv: false
  model:
    encoder_hidden_size_list: [32]
    activation: relu
  collect: {n_sample: 512, gae_lambda: 0.9}
  learn:
    epoch_per_collect: 6
    batch_size: 256
    learning_rate: {start: 3e-3, end: 0}
    value_norm: true
    target_kl: null
  eval:
    evaluator: {eval_freq: 360}
