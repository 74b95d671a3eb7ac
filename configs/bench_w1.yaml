# Speed workload W1: 8 envs x 128 steps, 4 epochs, minibatch 256, separate 64x64 actor and critic,
# one GAE pass, no value scaling, no evaluation.
max_env_step: 204800
env:
  env_id: CartPole-v1
  collector_env_num: 8
  evaluator_env_num: 1
  n_evaluator_episode: 0
policy:
  type: ppo
  obs_norm: false
  reward_norm: false
  recompute_adv: false
  model:
    share_encoder: false
    encoder_hidden_size_list: [64, 64]
    actor_head_layer_num: 0
    critic_head_layer_num: 0
    activation: tanh
  collect: {n_sample: 1024}
  learn:
    epoch_per_collect: 4
    batch_size: 256
    learning_rate: 1e-3
    value_norm: false
    target_kl: null
  eval:
    evaluator: {eval_freq: 1000}
runtime: {executor: compiled, threads: 1}
