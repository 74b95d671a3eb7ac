"""Several learners. The chief runs the pipeline, and hands the others their parts of each batch.

So there is one replay buffer, one set of normalisers and one snapshot, and the others hold no state of their own.
"""

import contextlib
import datetime
import functools
import itertools
import os
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import ray
import torch
import torch.distributed as dist
from ray import ObjectRef
from ray.actor import ActorHandle
from torch import Tensor

from ding_like.distributed.failure import ActorDied
from ding_like.distributed.plan import Layout
from ding_like.distributed.remote import Remote, answer, fetch
from ding_like.distributed.weights import bind_like
from ding_like.executor import Executor
from ding_like.framework.context import Context
from ding_like.framework.declarations import Middleware, Role
from ding_like.policy.base import Policy
from ding_like.policy.data_parallel import DataParallelGroup, collective
from ding_like.policy.optim import Optimizer
from ding_like.policy.optimizers import TorchOptimizer
from ding_like.utils.batch import Batch
from ding_like.utils.errors import ConfigError, LearnerLostError, PipelineError
from ding_like.utils.streams import derive_seed, random_stream, set_pkg_seed

_JOIN_SECONDS = 120
# The others wait in a collective while the chief collects. A death closes its sockets, and so is noticed at once.
_COLLECTIVE_TIMEOUT = datetime.timedelta(days=30)


class _ChiefsStore(dist.Store):
    """The learners find each other through Ray. torch's own store would listen on every address."""

    def __init__(self, chief: ActorHandle) -> None:
        super().__init__()
        self._share = lambda *arguments: fetch(chief.share.remote(*arguments))

    def set(self, key: str, value: str | bytes) -> None:
        self._share(key, value.encode() if isinstance(value, str) else bytes(value))

    def add(self, key: str, value: int) -> int:
        return int(self._share(key, None, value))

    def check(self, keys: list[str]) -> bool:
        return all(self._share(key) is not None for key in keys)

    def wait(self, keys: list[str], timeout: datetime.timedelta | None = None) -> None:
        deadline = time.monotonic() + _JOIN_SECONDS
        while not self.check(keys):
            if time.monotonic() > deadline:
                raise RuntimeError(f"one has not joined within {_JOIN_SECONDS} s")
            time.sleep(0.01)

    def get(self, key: str) -> bytes:
        self.wait([key])
        return bytes(self._share(key))


@contextlib.contextmanager
def _joined_group(chief: ActorHandle, rank: int, size: int, policies: Sequence[Policy]) -> Iterator[DataParallelGroup]:
    if ray.util.get_node_ip_address().startswith("127."):
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ[name] = "lo0" if sys.platform == "darwin" else "lo"
    backend = "cpu:gloo,cuda:nccl" if any(policy.device.type == "cuda" for policy in policies) else "gloo"
    store, hook = _ChiefsStore(chief), sys.excepthook
    collective(dist.init_process_group, backend, store=store, rank=rank, world_size=size, timeout=_COLLECTIVE_TIMEOUT)
    sys.excepthook = hook
    for policy in policies:
        policy.executor = Executor()  # A traced step cannot hold a collective.
    try:
        yield DataParallelGroup(rank, size)
    finally:
        dist.destroy_process_group()


def _tensors(policy: Policy) -> dict[str, Tensor]:
    return dict(itertools.chain(policy.named_parameters(), policy.named_buffers()))


def _learn_part(policy: Policy, group: DataParallelGroup, batch: Batch, samples: int | None) -> Any:
    members: list[Any] = [policy, *(module for module in policy.modules() if isinstance(module, Optimizer))]
    if samples is not None:
        group.divide(samples)
    try:
        for member in members:
            member.data_parallel = group
        return policy.learn(batch)
    finally:
        for member in members:
            member.data_parallel = None


class OtherLearners(Middleware):
    """Makes the policies learn with the other learners, for as long as the task runs."""

    role = Role.LEARNER

    def __init__(self, chief: ActorHandle, remotes: Sequence[Remote], policies: Sequence[Policy], seed: int) -> None:
        if own := [part for policy in policies for part in policy.modules() if isinstance(part, TorchOptimizer)]:
            raise ConfigError(  # The others are sent tensors only.
                f"Several learners cannot share the state of {own[0].name}. Set policy.learn.optimizer to adam, adamw, "
                "rmsprop or sgd, without options such as amsgrad, or remove runtime.learners."
            )
        self._chief, self._remotes, self._policies, self._seed = chief, remotes, policies, seed
        self._known: list[dict[str, Tensor]] = [{} for _ in policies]
        """What the others have, so that only what has changed between two updates is sent."""
        self._refs: list[ObjectRef] = []
        self._cleanup = contextlib.ExitStack()

    def __call__(self, ctx: Context) -> None:
        pass

    def on_start(self, ctx: Context) -> None:
        if self._refs:
            return
        self._refs = [remote.ask("follow") for remote in self._remotes]
        with self._explained():
            self._group = self._cleanup.enter_context(
                _joined_group(self._chief, 0, len(self._refs) + 1, self._policies)
            )
        for number, policy in enumerate(self._policies):
            policy.learn_together = functools.partial(self._learn, number)
            self._cleanup.callback(delattr, policy, "learn_together")

    def on_close(self) -> None:
        self._cleanup.close()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        """Raise another learner's own error, if that is why it has left."""
        try:
            yield
        except LearnerLostError:
            for ref in ray.wait(self._refs, num_returns=len(self._refs), timeout=3)[0]:
                with contextlib.suppress(ActorDied):
                    answer(ref)
            raise

    def _learn(self, number: int, batch: Batch) -> Any:
        policy, group, known = self._policies[number], self._group, self._known[number]
        common: dict[str, Any] = {"policy": number, "updates": policy.update_count, "seed": self._seed}
        common |= changes_to(policy, known)
        if policy.data_spec.on_policy:  # All estimate and shuffle alike, and each takes its part of every minibatch.
            group.part_of(min(len(batch), policy.settings.learn.batch_size), 0)
            samples, parts = None, [batch.to_host()] * group.size
            common["noise"] = policy.learn_noise.bit_generator.state
        else:
            steps = policy.window.steps if policy.window else 1
            samples = len(batch) // steps
            spans = (group.part_of(samples, rank) for rank in range(group.size))
            parts = [batch[span.start * steps : span.stop * steps] for span in spans]
        requests = [None, *(common | {"samples": samples, "arrays": part.arrays} for part in parts[1:])]
        with self._explained():
            collective(dist.scatter_object_list, [None], requests)
            output = _learn_part(policy, group, parts[0], samples)
        _require_shared_steps(policy, _changed(policy, known))
        return output


def changes_to(policy: Policy, known: dict[str, Tensor]) -> dict[str, Any]:
    """Return what `apply_changes` needs: the chief's middleware may have bound, changed or frozen the policy."""
    return {
        "spaces": None if known else policy.describe_spaces(),
        "tensors": {name: tensor.cpu() for name, tensor in _changed(policy, known).items()},
        "trained": [parameter.requires_grad for parameter in policy.parameters()],
    }


@torch.no_grad()
def apply_changes(policy: Policy, changes: dict[str, Any]) -> None:
    bind_like(policy, changes["spaces"])
    own = _tensors(policy)
    for name, tensor in changes["tensors"].items():
        own[name].copy_(tensor)
    for parameter, is_trained in zip(policy.parameters(), changes["trained"], strict=True):
        parameter.requires_grad_(is_trained)


def _changed(policy: Policy, known: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors that differ from `known`, and bring that up to date."""
    tensors = _tensors(policy).items()
    changes = {
        name: each.detach().clone() for name, each in tensors if name not in known or not each.equal(known[name])
    }
    known |= changes
    return changes


def _require_shared_steps(policy: Policy, changed: dict[str, Tensor]) -> None:
    shared = {id(each) for module in policy.modules() if isinstance(module, Optimizer) for each in module.trained}
    for name, parameter in policy.named_parameters():
        if name in changed and parameter.requires_grad and id(parameter) not in shared:
            raise PipelineError(
                f"{type(policy).__name__} trains {name} with an optimiser that does not average the learners' "
                "gradients. Use ding_like.policy.optim.Adam, or remove runtime.learners."
            )


def follow(chief: ActorHandle, layout: Layout, node: int, policies: Sequence[Policy]) -> None:
    """Learn from what the chief sends, until any learner leaves."""
    rank = layout.other_learners.index(node) + 1
    with (
        contextlib.suppress(LearnerLostError),
        _joined_group(chief, rank, layout.placement.learners, policies) as group,
    ):
        while True:
            received: list[Any] = [None]
            collective(dist.scatter_object_list, received, None)
            request = received[0]
            policy, occasion = policies[request["policy"]], f"update {request['updates']}"
            apply_changes(policy, request)
            # Derived anew each time, so that a resumed run draws the same.
            set_pkg_seed(derive_seed(request["seed"], Role.LEARNER, f"globals of {occasion}", rank))
            policy.update_count = request["updates"]
            policy.learn_noise = random_stream(request["seed"], Role.LEARNER, occasion, rank)
            if "noise" in request:
                policy.learn_noise.bit_generator.state = request["noise"]
            _learn_part(policy, group, Batch.wrap(request["arrays"]), request["samples"])
