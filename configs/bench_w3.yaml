# Speed workload W3: 1 env, one update of 256 per step, 256x256, a learned temperature, no evaluation.
max_env_step: 4000
env:
  env_id: Pendulum-v1
  collector_env_num: 1
  evaluator_env_num: 1
  n_evaluator_episode: 0
policy:
  type: sac
  random_collect_size: 256
  transition_with_policy_data: false
  model: {actor_head_hidden_size: 256, critic_head_hidden_size: 256}
  collect: {n_sample: 1}
  learn:
    update_per_collect: 1
    batch_size: 256
    learning_rate_q: 1e-3
    learning_rate_policy: 1e-3
    learning_rate_alpha: 1e-3
    alpha: 1.0
    auto_alpha: true
  eval:
    evaluator: {eval_freq: 1000}
runtime: {executor: compiled, threads: 1}
