# The defaults of discrete CQL.
max_train_iter: 5e4
env:
  evaluator_env_num: 5
  n_evaluator_episode: 10
policy:
  obs_norm: true
  learn: {min_q_weight: 5}
  eval:
    evaluator: {eval_freq: 5000}
