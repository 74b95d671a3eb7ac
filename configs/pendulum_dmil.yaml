# Tuned on two episodes of an expert. Give data.path.
max_train_iter: 5e3
env:
  env_id: Pendulum-v1
  evaluator_env_num: 10
  n_evaluator_episode: 20
policy:
  type: dmil
  model: {actor_head_hidden_size: 64}
  dynamics_hidden_size_list: [64, 64]
  discriminator_hidden_size_list: [64, 64]
  rollout_freq: 10
  learn:
    loss: mse
    train_f_steps: 500
    batch_size: 128
    learning_rate_policy: {start: 3e-3, end: 0}
    learning_rate_dynamics: 1e-3
  eval:
    evaluator: {eval_freq: 2000}
