# The published settings (Haarnoja et al., 2018), with RL Baselines3 Zoo's warm-up. Needs the mujoco extra.
max_env_step: 1e5
env:
  env_id: HalfCheetah-v5
  evaluator_env_num: 1
  n_evaluator_episode: 0
policy:
  type: sac
  random_collect_size: 10000
  transition_with_policy_data: false
  model: {actor_head_hidden_size: 256, critic_head_hidden_size: 256}
  learn: {alpha: 1.0}
  eval:
    evaluator: {eval_freq: 1000}
