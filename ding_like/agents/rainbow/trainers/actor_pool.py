"""The Ray actors of the SEED trainer."""

import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import numpy as np
import ray
import torch
from ray.actor import ActorHandle

from ding_like.agents.rainbow.agent import Agent
from ding_like.agents.rainbow.config import SeedConfig
from ding_like.agents.rainbow.trainers.episodes import Row, open_env, play_episode
from ding_like.agents.rainbow.trainers.serving import Batcher
from ding_like.distributed.failure import Failure
from ding_like.distributed.remote import answer, fetch
from ding_like.distributed.session import Site
from ding_like.distributed.weights import PackedWeights, Weights
from ding_like.utils.errors import ClusterError
from ding_like.utils.streams import derive_seed, set_pkg_seed

_QUEUE_SIZE = 10_000
"""Steps that a process holds for the learner. Past that, its envs wait."""
_POLL_SECONDS = 0.05


class _Server:
    def start(self, site: Site, pickled: bytes, clients: int, seed: int) -> None:
        site.enter()
        set_pkg_seed(seed)
        torch.set_num_threads(1)
        settings, network, config = cloudpickle.loads(pickled)
        settings.network_device = config.inference_device
        self._agent, self._lock = Agent(settings, network, inference_mode=True), threading.Lock()
        self._weights = Weights([], [self._agent.model_instance])
        # A batch larger than the number of envs could never fill.
        self._batcher = Batcher(self._values, min(config.inference_batchsize, clients), config.inference_delay)

    def load(self, weights: PackedWeights, training: bool) -> None:
        with self._lock:
            self._weights.load(weights)
            self._agent.model_instance.train(training)

    def request(self, state: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return self._batcher.request(state, mask)

    def _values(self, states: np.ndarray, masks: np.ndarray) -> np.ndarray:
        with self._lock:
            return self._agent.q_values(states, masks).numpy()


class _Stopped(BaseException):
    pass


class _Actor:
    def start(self, site: Site, pickled: bytes, servers: Sequence[ActorHandle], seed: int) -> None:
        """`servers` has one entry for each thread."""
        site.enter()
        set_pkg_seed(seed)
        self._settings, self._environment, self._config = cloudpickle.loads(pickled)
        self._queue: queue.Queue[Any] = queue.Queue(_QUEUE_SIZE)
        self._stop, self._failures = threading.Event(), list[Failure]()
        self._threads = [
            threading.Thread(target=self._run, args=(server, derive_seed(seed, "collector", "env", rank)), daemon=True)
            for rank, server in enumerate(servers)
        ]
        for thread in self._threads:
            thread.start()

    def _run(self, server: ActorHandle, seed: int) -> None:
        rng, gamma = np.random.default_rng(seed), self._settings.discount_factor

        def request(state: np.ndarray, mask: np.ndarray) -> np.ndarray:
            return fetch(server.request.remote(state, mask))

        try:
            with open_env(self._environment, self._settings, seed) as env:
                while True:
                    self._put(play_episode(env, self._config, gamma, rng, request, self._put))
        except _Stopped:
            return
        except Exception as error:
            self._failures.append(Failure.of(error, "an actor"))

    def _put(self, item: list[Row] | dict[str, float]) -> None:
        if self._stop.is_set():
            raise _Stopped
        self._queue.put(item)

    def poll(self) -> bytes | Failure:
        self._stop.wait(_POLL_SECONDS)
        if self._failures:
            return self._failures[0]
        items = [self._queue.get() for _ in range(self._queue.qsize())]
        rows = [row for item in items if isinstance(item, list) for row in item]
        return bytes(cloudpickle.dumps((rows, [item for item in items if isinstance(item, dict)])))

    def stop(self) -> None:
        """Let the envs close."""
        self._stop.set()
        self.poll()
        for thread in self._threads:
            thread.join()


class ActorPool:
    """Its methods raise `ActorDied` when one of its actors has died."""

    def __init__(self, site: Site, agent: Agent, config: SeedConfig, environment: Callable[[], object]) -> None:
        self._site, self._agent, self._config, self._environment = site, agent, config, environment
        self._weights = Weights([], [agent.model_instance])
        self._clients = config.actor_processes * config.actor_threads
        count = min(config.inference_servers, self._clients)
        gpus = 1 / count if config.inference_device.startswith("cuda") else 0
        if gpus and not ray.cluster_resources().get("GPU"):
            raise ValueError(f"inference_device is {config.inference_device}, but Ray has no GPU. Use 'cpu'.")
        server = ray.remote(_Server).options(num_cpus=1, num_gpus=gpus, max_concurrency=self._clients + 1)
        self._servers: list[Any] = [server.remote() for _ in range(count)]
        actor = ray.remote(_Actor).options(num_cpus=1)
        self._actors: list[Any] = [actor.remote() for _ in range(config.actor_processes)]
        self._polls: list[Any] = []
        self._loads: list[Any] = []

    def start(self, seed: int) -> None:
        agent, config, count = self._agent, self._config, len(self._servers)
        ready = [actor.__ray_ready__.remote() for actor in (*self._servers, *self._actors)]
        if waiting := ray.wait(ready, num_returns=len(ready), timeout=config.start_timeout)[1]:
            raise ClusterError(
                f"{len(waiting)} of {len(ready)} processes found no room on the cluster in {config.start_timeout:g} s. "
                "Add a machine, lower actor_processes or inference_servers, or raise start_timeout."
            )
        pickled = cloudpickle.dumps((agent.config, agent.model_factory, config))
        starts = []
        for rank, server in enumerate(self._servers):
            clients = len(range(rank, self._clients, count))
            server_seed = derive_seed(seed, "collector", "server", rank)
            starts.append(server.start.remote(self._site, pickled, clients, server_seed))
        fetch(starts)
        self.broadcast()
        fetch(self._loads)
        pickled, starts = cloudpickle.dumps((agent.config, self._environment, config)), []
        for rank, actor in enumerate(self._actors):
            threads = range(rank * config.actor_threads, (rank + 1) * config.actor_threads)
            servers = [self._servers[thread % count] for thread in threads]
            actor_seed = derive_seed(seed, "collector", "actor", rank)
            starts.append(actor.start.remote(self._site, pickled, servers, actor_seed))
        fetch(starts)
        self._polls = [actor.poll.remote() for actor in self._actors]

    def broadcast(self) -> None:
        fetch(self._loads)  # So that a server never falls more than one refresh behind.
        weights, training = ray.put(self._weights.export()), self._agent.model_instance.training
        self._loads = [server.load.remote(weights, training) for server in self._servers]

    def poll(self, seconds: float) -> list[tuple[list[Row], list[dict[str, float]]]]:
        """Return the rows and episodes that have arrived, waiting at most `seconds` for some."""
        results = []
        for ref in ray.wait(self._polls, num_returns=len(self._polls), timeout=seconds)[0]:
            index = self._polls.index(ref)
            results.append(answer(ref))
            self._polls[index] = self._actors[index].poll.remote()
        return results

    def close(self) -> None:
        if self._polls:
            ray.wait([actor.stop.remote() for actor in self._actors], num_returns=len(self._actors), timeout=10)
        for actor in (*self._actors, *self._servers):
            ray.kill(actor)
