max_env_step: 2e4
env:
  env_id: Pendulum-v1
  evaluator_env_num: 10
  n_evaluator_episode: 20
policy:
  type: sac
  random_collect_size: 500
  transition_with_policy_data: false
  model: {actor_head_hidden_size: 128, critic_head_hidden_size: 128}
  learn:
    batch_size: 128
    learning_rate_q: 1e-3
    learning_rate_policy: 1e-3
    learning_rate_alpha: 1e-3
    target_theta: 0.01
  eval:
    evaluator: {eval_freq: 2000}
  other:
    replay_buffer: {replay_buffer_size: 100000}
