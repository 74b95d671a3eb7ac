# Tuned on 50,000 logged steps, of which 80% are random. Give data.path.
max_train_iter: 1e4
env:
  env_id: Pendulum-v1
  evaluator_env_num: 10
  n_evaluator_episode: 20
policy:
  type: mopp
  discount_factor: 0.98
  model:
    actor_hidden_size_list: [32, 32]
    critic_hidden_size_list: [64, 64]
    dynamics_hidden_size_list: [32, 32]
  learn:
    learning_rate_policy: 1e-3
    learning_rate_q: 3e-3
    target_theta: 0.05
  plan: {pop_size: 16, n_action_samples: 3, noise_sigma: 0.7, kappa: 3}
  eval:
    evaluator: {eval_freq: 2000}
