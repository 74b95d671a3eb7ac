# The defaults of DOGE.
max_train_iter: 5e4
env:
  evaluator_env_num: 5
  n_evaluator_episode: 10
policy:
  eval:
    evaluator: {eval_freq: 5000}
