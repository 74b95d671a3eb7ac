# Behaviour cloning of discrete actions for data that has no tuned config.
max_train_iter: 2e4
env:
  evaluator_env_num: 5
  n_evaluator_episode: 10
policy:
  type: discrete_bc
  eval:
    evaluator: {eval_freq: 2000}
