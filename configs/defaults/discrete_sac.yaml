# The defaults of discrete SAC.
max_env_step: 2e5
env:
  collector_env_num: 4
  evaluator_env_num: 5
  n_evaluator_episode: 10
policy:
  nstep: 3
  random_collect_size: 1000
  model: {actor_head_hidden_size: 128, critic_head_hidden_size: 128}
  collect: {n_sample: 8}
  learn: {update_per_collect: 2, batch_size: 128, learning_rate_q: 1e-3, target_theta: 0.01}
