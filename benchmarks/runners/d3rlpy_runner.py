"""One offline algorithm in d3rlpy, with the settings of one of our configs: `d3rlpy_runner.py JOB.json`.

The job has `config`, `data` (an npz of observations, actions, rewards and timeouts) and `policy`, the path of the
TorchScript file to write. Prints one JSON object.
"""

import json
import sys
import time
from pathlib import Path

import d3rlpy
import numpy as np
import torch
from d3rlpy.logging import NoopAdapterFactory
from d3rlpy.models import VectorEncoderFactory
from d3rlpy.preprocessing import MinMaxActionScaler, StandardObservationScaler

WARM_SHARE = 0.2


def build(policy):
    learn, model = policy["learn"], policy["model"]
    common = {
        "batch_size": learn["batch_size"],
        "gamma": policy["discount_factor"],
        "tau": learn["target_theta"],
        "observation_scaler": StandardObservationScaler(),
        "action_scaler": MinMaxActionScaler(np.float32([-2]), np.float32([2])),
        "actor_encoder_factory": VectorEncoderFactory([model["actor_head_hidden_size"]] * 2),
        "critic_encoder_factory": VectorEncoderFactory([model["critic_head_hidden_size"]] * 2),
        "actor_learning_rate": learn.get("learning_rate_actor") or learn["learning_rate_policy"],
        "critic_learning_rate": learn.get("learning_rate_critic") or learn["learning_rate_q"],
    }
    if policy["type"] == "td3_bc":
        return d3rlpy.algos.TD3PlusBCConfig(alpha=learn["alpha"], **common)
    if policy["type"] == "iql":
        value = VectorEncoderFactory(policy["value_hidden_size_list"])
        return d3rlpy.algos.IQLConfig(
            expectile=learn["expectile"], weight_temp=learn["temperature"], value_encoder_factory=value, **common
        )
    return d3rlpy.algos.CQLConfig(
        conservative_weight=learn["min_q_weight"],
        n_action_samples=learn["num_actions"],
        initial_temperature=learn["alpha"],
        temp_learning_rate=learn["learning_rate_alpha"],
        alpha_learning_rate=0.0,
        **common,
    )


def main(job):
    torch.set_num_threads(1)
    d3rlpy.seed(job["config"]["seed"])
    updates, marks = job["config"]["max_train_iter"], {}
    with np.load(job["data"]) as arrays:
        dataset = d3rlpy.dataset.MDPDataset(terminals=np.zeros(len(arrays["rewards"])), **arrays)
    algorithm = build(job["config"]["policy"]).create(device="cpu:0")
    first = int(WARM_SHARE * updates)

    def mark(_algorithm, _epoch, step):
        if step in (first, updates):
            marks[step] = time.perf_counter()

    algorithm.fit(dataset, updates, updates, logger_adapter=NoopAdapterFactory(), show_progress=False, callback=mark)
    algorithm.save_policy(job["policy"])
    print(json.dumps({"speed": (updates - first) / (marks[updates] - marks[first])}))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
