# Tuned on 50,000 logged steps, of which 80% are random. Give data.path.
max_train_iter: 1e4
env:
  env_id: Pendulum-v1
  evaluator_env_num: 10
  n_evaluator_episode: 20
policy:
  type: td3_bc
  discount_factor: 0.98
  model: {actor_head_hidden_size: 64, critic_head_hidden_size: 64}
  learn:
    learning_rate_actor: 1e-3
    learning_rate_critic: 3e-3
    target_theta: 0.05
    alpha: 500
  eval:
    evaluator: {eval_freq: 2000}
