# The defaults of TD3.
max_env_step: 1e5
env:
  evaluator_env_num: 5
  n_evaluator_episode: 10
policy:
  random_collect_size: 1000
  model: {actor_head_hidden_size: 256, critic_head_hidden_size: 256}
  eval:
    evaluator: {eval_freq: 2000}
