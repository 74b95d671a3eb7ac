"""W1 or W2 in Rejax, where the env and the training are one JAX program: `rejax_runner.py WORKLOAD STEPS SEED`.

Prints one JSON object. The settings mirror configs/bench_*.yaml. Compiling is left out of the speed.
"""

import json
import sys
import time

import jax
import rejax


def build(workload, steps):
    common = {"env": "CartPole-v1", "num_envs": 8, "learning_rate": 1e-3, "total_timesteps": steps}
    common |= {"eval_freq": steps, "skip_initial_evaluation": True}
    if workload == "w1":
        networks = {"hidden_layer_sizes": (64, 64), "activation": "tanh"}
        return rejax.PPO.create(
            num_steps=128, num_epochs=4, num_minibatches=4, max_grad_norm=0.5, agent_kwargs=networks, **common
        )
    return rejax.DQN.create(
        agent_kwargs={"activation": "relu"},  # Its network is always 64x64.
        ddqn=False,
        batch_size=64,
        fill_buffer=56,
        buffer_size=100_000,
        max_grad_norm=10.0,
        target_update_freq=800,
        polyak=0.0,
        exploration_fraction=10_000 / steps,
        **common,
    )


def measure(workload, steps, seed):
    algorithm = build(workload, steps).replace(eval_callback=lambda *_: ())
    key = jax.random.PRNGKey(seed)
    train = jax.jit(algorithm.train).lower(key).compile()
    start = time.perf_counter()
    state, _ = jax.block_until_ready(train(key))  # The weights are among the results, so no update is dropped.
    seconds = time.perf_counter() - start
    return {"speed": int(state.global_step) / seconds, "env_step": int(state.global_step)}


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], *map(int, sys.argv[2:]))))
