# For an expert's logged steps. Give data.path.
max_train_iter: 1e4
env:
  env_id: CartPole-v1
  evaluator_env_num: 10
  n_evaluator_episode: 20
policy:
  type: discrete_bc
  model: {actor_head_hidden_size: 64}
  learn:
    learning_rate: {start: 1e-3, end: 0}
  eval:
    evaluator: {eval_freq: 2000}
