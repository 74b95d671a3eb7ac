max_env_step: 1e5
env:
  env_id: CartPole-v1
  collector_env_num: 4
  evaluator_env_num: 10
  n_evaluator_episode: 20
  stop_value: 500
policy:
  type: discrete_sac
  nstep: 3
  random_collect_size: 1000
  model: {actor_head_hidden_size: 64, critic_head_hidden_size: 64}
  collect: {n_sample: 20}
  learn:
    update_per_collect: 5
    batch_size: 64
    learning_rate_q: 2e-3
    learning_rate_policy: 1e-3
    learning_rate_alpha: 1e-3
    target_theta: 0.02
  eval:
    evaluator: {eval_freq: 750}
  other:
    replay_buffer: {replay_buffer_size: 100000}
