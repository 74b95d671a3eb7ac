# Not tuned: the Atari settings of Schulman et al. (2017), with the 4 epochs and the value weight of OpenAI Baselines.
max_env_step: 1e7
env:
  env_id: dizoo.atari:AtariEnv
  kwargs: {game: pong, end_on_life_loss: true}
  collector_env_num: 8
  evaluator_env_num: 5
  n_evaluator_episode: 10
  manager: {type: subprocess}
policy:
  type: ppo
  cuda: true
  discount_factor: 0.99
  obs_norm: false
  reward_norm: false
  recompute_adv: false
  model:
    encoder_hidden_size_list: [512]
    actor_head_layer_num: 0
    critic_head_layer_num: 0
    share_encoder: true
    activation: relu
  collect: {n_sample: 1024, gae_lambda: 0.95}
  learn:
    epoch_per_collect: 4
    batch_size: 256
    learning_rate: {start: 2.5e-4, end: 0}
    clip_ratio: {start: 0.1, end: 0}
    entropy_weight: 0.01
    value_weight: 0.25
    value_norm: false
    grad_clip_value: 0.5
    target_kl: null
  eval:
    evaluator: {eval_freq: 4000}
