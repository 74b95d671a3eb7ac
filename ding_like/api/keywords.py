"""The keywords of each algorithm's class, for editors and type checkers. `config/spellings/table.py` translates them.

Where Stable-Baselines3 or d3rlpy has the name, it has their meaning and units. The defaults are ours.
"""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

import torch
from torch import nn

Rate = float | str | Mapping[str, Any] | Callable[[float], float]
"""A number; a schedule such as `dict(start=1e-3, end=0)`; or a linear or cosine function of the progress left."""


class Keywords(TypedDict, total=False):
    seed: int | None
    """The seed of all random numbers. The default is 0."""
    exp_name: str | PathLike[str]
    """The folder for the run's logs and checkpoints."""
    init_from: str | PathLike[str]
    """A run or a checkpoint to take the initial weights from."""
    device: str | torch.device
    """`cpu`, `cuda` or `auto`. The last two use the GPU if there is one."""
    executor: Literal["auto", "eager", "compiled", "cuda_graph"]
    """How the networks run: `eager` (plain PyTorch), `compiled` (to C), `cuda_graph`, or `auto` to choose for you."""
    threads: int
    """The number of threads that torch uses."""
    progress: bool
    """Show progress."""
    verbose: int
    """0 hides the progress."""
    env_kwargs: Mapping[str, Any] | None
    """Keyword arguments for the env."""
    eval_env_kwargs: Mapping[str, Any] | None
    """The env's keyword arguments that differ in evaluations."""
    manager: str
    """How the envs are stepped: `base` in this process, `subprocess` in workers, `vector` or `envpool`."""
    max_faults: int
    """How many times to rebuild an env that raises an error or hangs, before giving up."""
    info_keys: Mapping[str, str]
    """Entries of `info` to log, each with `sum`, `mean`, `max`, `min` or `last` over the episode."""
    best: Mapping[str, Any]
    """How to pick the best checkpoint, such as `dict(minimize="cost", subject_to="violation <= 0.1")`."""
    stop_value: float
    """The mean evaluation return at which training stops."""
    eval_episodes: int
    """Episodes in each evaluation; 0 plays none. To skip offline estimates too, override `ope.method` with `none`."""
    n_eval_episodes: int
    """The same as `eval_episodes`."""
    n_eval_envs: int
    """The number of envs in an evaluation."""
    eval_freq: int
    """Env steps between evaluations, summed over the envs and rounded to whole rollouts. Offline, it counts updates."""
    gamma: float
    """The discount factor."""
    obs_norm: bool
    """Standardise observations."""
    reward_norm: bool
    """Divide rewards by the standard deviation of the discounted return."""
    batch_size: int
    """Transitions in each update, or sequences for R2D2 and IMPALA."""
    learning_rate: Rate
    """A number, a schedule such as `dict(start=1e-3, end=0)`, or a linear or cosine function of the remaining progress.
    It applies to the actor, the critics and the temperature."""
    optimizer: str | type[torch.optim.Optimizer]
    """`adam`, `adamw`, `rmsprop`, `sgd`, or any class of `torch.optim`. The first four can be compiled."""
    optimizer_class: type[torch.optim.Optimizer]
    """The same as `optimizer`."""
    optimizer_kwargs: Mapping[str, Any] | None
    """The optimiser's further arguments, such as `eps` or `momentum`."""
    weight_decay: float
    """The optimiser's weight decay. The default is 0.01 for AdamW, and 0 for the others."""
    net_arch: Sequence[int] | Mapping[str, Sequence[int]] | None
    """The widths of the hidden layers: a list, or `dict(pi=[...], vf=[...])` for the actor and the critic. `qf` means
    the same as `vf`. These layers come after the encoder and any recurrent layer."""
    activation_fn: str | type[nn.Module] | nn.Module
    """The activation of the hidden layers, such as `"tanh"` or `nn.Tanh`."""
    encoder: str | nn.Module | Callable[..., nn.Module]
    """The network that turns an observation into features: a built-in name, a class, a function or a module."""
    encoder_kwargs: Mapping[str, Any] | None
    """The encoder's arguments."""
    features_extractor_class: type[nn.Module]
    """The same as `encoder`, but an on-policy actor and its critic share it by default."""
    features_extractor_kwargs: Mapping[str, Any] | None
    """The same as `encoder_kwargs`."""
    policy_kwargs: Mapping[str, Any] | None
    """A dict of any of these keywords. Stable-Baselines3 passes the network's settings this way."""


class _Clipped(TypedDict, total=False):
    max_grad_norm: float | None
    """The largest norm of the gradient; None for no limit."""


class _Gaussian(TypedDict, total=False):
    initial_std: float
    """The initial standard deviation of continuous actions, with their bounds scaled to [-1, 1]."""
    log_std_init: float
    """The logarithm of `initial_std`."""


class _Recurrent(TypedDict, total=False):
    lstm_hidden_size: int
    """The width of the recurrent layer."""


class _Critics(TypedDict, total=False):
    n_critics: int
    """The number of critics."""
    tau: float
    """The rate of the target networks' soft update (Polyak averaging)."""
    actor_learning_rate: Rate
    """The actor's learning rate, in place of `learning_rate`."""
    critic_learning_rate: Rate
    """The critics' learning rate, in place of `learning_rate`."""


class _Soft(_Critics, total=False):
    target_entropy: float | Literal["auto"]
    """The entropy that a learned temperature aims for."""
    temp_learning_rate: Rate
    """The temperature's learning rate, in place of `learning_rate`."""


class OnlineKeywords(Keywords, total=False):
    n_envs: int
    """The number of training envs."""
    env_schedule: Mapping[str, Any]
    """A curriculum: for each attribute of the env, a schedule such as `dict(start=0, end=1, decay=50_000)`."""


class _PolicyGradient(OnlineKeywords, _Clipped, _Gaussian, total=False):
    ent_coef: Rate
    """The weight of the entropy bonus."""
    vf_coef: float
    """The weight of the critic's loss."""
    share_features_extractor: bool
    """Whether the actor and the critic share one encoder."""


class _OnPolicy(_PolicyGradient, total=False):
    n_steps: int
    """Steps of each env in a rollout."""
    gae_lambda: float
    """GAE's lambda."""
    normalize_advantage: bool
    """Standardise the advantages of each minibatch."""


class A2CKeywords(_OnPolicy, total=False):
    use_rms_prop: bool
    """Train with RMSprop, in place of Adam."""
    rms_prop_eps: float
    """The optimiser's epsilon."""


class PPOKeywords(_OnPolicy, total=False):
    n_epochs: int
    """Passes over each rollout."""
    clip_range: Rate
    """PPO's epsilon: the probability ratio is clipped to 1 plus or minus this."""
    target_kl: float | None
    """Stop updating on a rollout once the KL divergence exceeds 1.5 times this. None sets no limit."""
    ortho_init: bool
    """Start from orthogonal weights."""


class RecurrentPPOKeywords(PPOKeywords, _Recurrent, total=False): ...


class _Buffered(OnlineKeywords, total=False):
    buffer_size: int
    """The replay buffer's capacity, in transitions."""
    learning_starts: int
    """Env steps before the first update."""
    gradient_steps: int
    """Updates after each rollout. -1 means one for each env step."""


class IMPALAKeywords(_PolicyGradient, _Buffered, total=False): ...


class _Replay(_Buffered, total=False):
    n_steps: int
    """The n of n-step returns."""
    prioritized_replay: bool
    """Sample transitions by their TD error, with importance weights."""


class _Transitions(_Replay, total=False):
    train_freq: int | tuple[int, Literal["step", "episode"]]
    """Steps of each env between rounds of updates, or `(n, "episode")` to count episodes."""
    her: bool | Mapping[str, Any]
    """Hindsight experience replay: True, or the settings of `policy.other.her`."""


class _QLearning(_Replay, _Clipped, total=False):
    target_update_interval: int
    """Env steps between copies to the target network, summed over the envs and rounded to whole rollouts."""
    tau: float
    """A value below 1 replaces copies to the target network with soft updates. The target moves by this fraction at
    each update or, if you set `target_update_interval`, over each such interval."""
    exploration_initial_eps: float
    """The initial probability of a random action (epsilon)."""
    exploration_final_eps: float
    """The final probability of a random action."""
    exploration_fraction: float
    """The fraction of the run over which epsilon falls."""


class DQNKeywords(_QLearning, _Transitions, total=False): ...


class C51Keywords(DQNKeywords, total=False):
    v_min: float
    """The lowest discounted return that the distribution holds."""
    v_max: float
    """The highest discounted return that the distribution holds."""


class QuantileKeywords(DQNKeywords, total=False):
    n_quantiles: int
    """The number of quantiles of each action's return."""


class R2D2Keywords(_QLearning, _Recurrent, total=False): ...


class DiscreteSACKeywords(_Transitions, _Soft, total=False):
    ent_coef: float | str
    """The temperature: a fixed number, `"auto"` to learn it from 1, or `"auto_0.1"` from 0.1."""


class SACKeywords(DiscreteSACKeywords, _Gaussian, total=False): ...


class DDPGKeywords(_Transitions, _Critics, total=False):
    action_noise: object
    """The standard deviation of exploration noise, with actions scaled to [-1, 1]. It can also be a schedule or a
    `NormalActionNoise`."""
    policy_delay: int
    """Critic updates for each actor update."""
    target_policy_noise: float
    """The standard deviation of the noise on the next action."""
    target_noise_clip: float
    """The limit at which the noise on the next action is clipped."""


class OfflineKeywords(Keywords, total=False):
    columns: Mapping[str, str | Sequence[str]]
    """Which columns of a log hold what, such as `dict(obs="temp_*", action="power")`."""
    episode_end: Literal["auto", "terminated", "truncated"]
    """Whether episodes end as `terminated` or `truncated`, if the data does not say."""
    action_low: float | Sequence[float]
    """The lowest action that is allowed."""
    action_high: float | Sequence[float]
    """The highest action that is allowed."""
    holdout: float
    """The fraction of episodes that is kept out of training."""


class BCKeywords(OfflineKeywords, _Gaussian, total=False): ...


class _OfflineTargets(OfflineKeywords, total=False):
    target_update_interval: int
    """Updates between two updates of the target networks."""


class MOPPKeywords(_OfflineTargets, _Critics, total=False): ...


class IQLKeywords(_OfflineTargets, _Critics, _Gaussian, total=False):
    expectile: float
    """The expectile of the value loss: 0.5 fits the mean of the logged actions' values, and near 1 fits the best."""
    weight_temp: float
    """The inverse temperature: it multiplies the advantage in the weight of a logged action."""


class _Penalised(_OfflineTargets, total=False):
    conservative_weight: float
    """The weight of the penalty on values outside the data."""


class _Conservative(_Penalised, _Soft, _Gaussian, total=False):
    initial_temperature: float
    """The initial weight of the entropy bonus."""
    soft_q_backup: bool
    """Put the entropy bonus into the critics' target."""


class CQLKeywords(_Conservative, total=False):
    n_action_samples: int
    """The number of actions that the penalty samples from each of its distributions."""


class DiscreteCQLKeywords(_Penalised, _Clipped, total=False):
    alpha: float
    """The same as `conservative_weight`."""


class _Delayed(TypedDict, total=False):
    update_actor_interval: int
    """Critic updates for each actor update."""


class H2OKeywords(_Conservative, _Delayed, total=False): ...


class TD3BCKeywords(_OfflineTargets, _Critics, _Delayed, total=False):
    alpha: float
    """The weight of the critic's value in the actor's loss. Lower values keep the actor nearer the data."""
    target_smoothing_sigma: float
    """The standard deviation of the noise on the next action."""
    target_smoothing_clip: float
    """The limit at which the noise on the next action is clipped."""
