# Tuned on 5,000 logged steps of a half-trained policy. Give data.path.
max_train_iter: 1e4
env:
  env_id: Pendulum-v1
  evaluator_env_num: 10
  n_evaluator_episode: 20
simulator:
  kwargs: {g: 20}
policy:
  type: h2o
  discount_factor: 0.98
  model: {actor_head_hidden_size: 64, critic_head_hidden_size: 64}
  dsa_hidden_size_list: [64, 64]
  dsas_hidden_size_list: [64, 64]
  rollout_sim_freq: 200
  rollout_sim_num: 200
  learn:
    noise_std_discriminator: 0.01  # The two gravities differ by less than the default's noise.
    s_prime_std_ratio: 0.1
    batch_size: 128
    learning_rate_q: 3e-3
    learning_rate_policy: 1e-3
    learning_rate_alpha: 1e-3
    learning_rate_dsa: 1e-3
    learning_rate_dsas: 1e-3
    target_theta: 0.03
  eval:
    evaluator: {eval_freq: 2000}
