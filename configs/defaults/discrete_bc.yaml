# The defaults of behaviour cloning of discrete actions.
max_train_iter: 2e4
env:
  evaluator_env_num: 5
  n_evaluator_episode: 10
policy:
  eval:
    evaluator: {eval_freq: 2000}
