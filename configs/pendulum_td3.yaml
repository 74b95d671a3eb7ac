max_env_step: 2e4
env:
  env_id: Pendulum-v1
  evaluator_env_num: 10
  n_evaluator_episode: 20
policy:
  type: td3
  discount_factor: 0.98
  random_collect_size: 1000
  model: {actor_head_hidden_size: 128, critic_head_hidden_size: 128}
  learn: {batch_size: 128, target_theta: 0.02}
  eval:
    evaluator: {eval_freq: 2000}
