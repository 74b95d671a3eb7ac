"""The settings of the SEED trainer and its actors."""

from typing import Annotated

import torch
from pydantic import BeforeValidator

from ding_like.agents.rainbow.trainers.episodes import EpisodeConfig
from ding_like.config.schema import Count, NonNegative, Number, Positive, Whole


class Config(EpisodeConfig):
    actor_processes: Count = 1
    actor_threads: Count = 4
    """Envs in each process."""
    inference_servers: Count = 1
    broadcast_period: Positive = 2.5
    """Seconds between two refreshes of the servers' weights."""
    inference_batchsize: Count = 4
    inference_delay: NonNegative = 0.1
    """Seconds after which a server answers a batch that has not filled."""
    inference_device: Annotated[str, BeforeValidator(lambda device: str(torch.device(device)))] = "cpu"
    minimum_buffer_size: Whole = 1000
    max_train_frequency: Number = -1
    """Updates a second, at most; no cap if not positive."""
    address: str | None = None
    """The Ray cluster to join; a private one on this machine if left out."""
    start_timeout: Positive = 300.0
    """Seconds that the processes may wait for room on the cluster."""
