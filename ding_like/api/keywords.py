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
    """Every random stream derives from it; 0 if left out."""
    exp_name: str | PathLike[str]
    """The run's folder."""
    init_from: str | PathLike[str]
    """A run or a checkpoint whose networks this one starts with."""
    device: str | torch.device
    """`cpu`, or `cuda` or `auto` for the GPU if there is one."""
    executor: Literal["auto", "eager", "compiled", "cuda_graph"]
    """How acting and updates run."""
    threads: int
    """Threads that torch uses."""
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
    """How often an env that raises or hangs is rebuilt, before that ends the run."""
    info_keys: Mapping[str, str]
    """Entries of `info` to log, each with `sum`, `mean`, `max`, `min` or `last` over the episode."""
    best: Mapping[str, Any]
    """What picks the best checkpoint, such as `dict(minimize="cost", subject_to="violation <= 0.1")`."""
    stop_value: float
    """The mean evaluation return at which training stops."""
    eval_episodes: int
    """Episodes in each evaluation; 0 plays none. For no estimate from a log, override `ope.method` with none."""
    n_eval_episodes: int
    """The same as `eval_episodes`."""
    n_eval_envs: int
    """Envs that step together in an evaluation."""
    eval_freq: int
    """Env steps of all envs between evaluations, rounded to whole collections. Offline, updates."""
    gamma: float
    """The discount factor."""
    obs_norm: bool
    """Standardise observations."""
    reward_norm: bool
    """Divide rewards by the standard deviation of the discounted return."""
    batch_size: int
    """Transitions in an update. R2D2 and IMPALA count sequences."""
    learning_rate: Rate
    """For the actor, the critics and the temperature: a number, `dict(start=1e-3, end=0)`, or a linear or cosine
    function of the progress left."""
    optimizer: str | type[torch.optim.Optimizer]
    """`adam`, `adamw`, `rmsprop` or `sgd`, which compile, or any class of `torch.optim`."""
    optimizer_class: type[torch.optim.Optimizer]
    """The same as `optimizer`."""
    optimizer_kwargs: Mapping[str, Any] | None
    """The optimiser's further arguments, such as `eps` or `momentum`."""
    weight_decay: float
    """The optimiser's weight decay; 0.01 for AdamW if left out, and otherwise 0."""
    net_arch: Sequence[int] | Mapping[str, Sequence[int]] | None
    """The widths of the hidden layers: a list, or `dict(pi=[...], vf=[...])`, or `qf=` for `vf=`. They follow the
    encoder, or the recurrent layer."""
    activation_fn: str | type[nn.Module] | nn.Module
    """The activation of the hidden layers, such as `"tanh"` or `nn.Tanh`."""
    encoder: str | nn.Module | Callable[..., nn.Module]
    """What turns an observation into features: a stock name, a class, a factory or a module."""
    encoder_kwargs: Mapping[str, Any] | None
    """The encoder's arguments."""
    features_extractor_class: type[nn.Module]
    """The same as `encoder`, but an on-policy actor and its critic share it by default."""
    features_extractor_kwargs: Mapping[str, Any] | None
    """The same as `encoder_kwargs`."""
    policy_kwargs: Mapping[str, Any] | None
    """Any of these keywords in a dict, where Stable-Baselines3 has those of the network."""


class _Clipped(TypedDict, total=False):
    max_grad_norm: float | None
    """The largest norm of the gradient; None for no limit."""


class _Gaussian(TypedDict, total=False):
    initial_std: float
    """The first standard deviation of continuous actions, on the scale [-1, 1]."""
    log_std_init: float
    """The logarithm of `initial_std`."""


class _Recurrent(TypedDict, total=False):
    lstm_hidden_size: int
    """The width of the recurrent layer."""


class _Critics(TypedDict, total=False):
    n_critics: int
    """The number of critics."""
    tau: float
    """The share by which the targets move."""
    actor_learning_rate: Rate
    """The actor's rate, in place of `learning_rate`."""
    critic_learning_rate: Rate
    """The critics' rate, in place of `learning_rate`."""


class _Soft(_Critics, total=False):
    target_entropy: float | Literal["auto"]
    """The entropy at which a learned temperature aims."""
    temp_learning_rate: Rate
    """The temperature's rate, in place of `learning_rate`."""


class OnlineKeywords(Keywords, total=False):
    n_envs: int
    """Envs that collect side by side."""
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
    """Steps of each env in a collection."""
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
    """Passes over each collection."""
    clip_range: Rate
    """How far the probability ratio may pay, on either side of 1."""
    target_kl: float | None
    """Leave a collection once the KL divergence is above 1.5 times this; None for never."""
    ortho_init: bool
    """Start from orthogonal weights."""


class RecurrentPPOKeywords(PPOKeywords, _Recurrent, total=False): ...


class _Buffered(OnlineKeywords, total=False):
    buffer_size: int
    """The transitions that are kept."""
    learning_starts: int
    """Env steps before the first update."""
    gradient_steps: int
    """Updates after each collection; -1 for as many as it has env steps."""


class IMPALAKeywords(_PolicyGradient, _Buffered, total=False): ...


class _Replay(_Buffered, total=False):
    n_steps: int
    """Steps of reward in each target."""
    prioritized_replay: bool
    """Draw by the TD error, with importance weights."""


class _Transitions(_Replay, total=False):
    train_freq: int | tuple[int, Literal["step", "episode"]]
    """Steps of each env in a collection, or `(n, "episode")`."""
    her: bool | Mapping[str, Any]
    """Replay with goals chosen in hindsight: True, or the settings of `policy.other.her`."""


class _QLearning(_Replay, _Clipped, total=False):
    target_update_interval: int
    """Env steps of all envs between copies to the target network, rounded to whole collections."""
    tau: float
    """Below 1, the share by which the target moves in place of a copy: at each update, or spread over
    `target_update_interval`."""
    exploration_initial_eps: float
    """The first share of random actions."""
    exploration_final_eps: float
    """The last share of random actions."""
    exploration_fraction: float
    """The part of the run over which the share of random actions falls."""


class DQNKeywords(_QLearning, _Transitions, total=False): ...


class C51Keywords(DQNKeywords, total=False):
    v_min: float
    """The lowest discounted return that the distribution holds."""
    v_max: float
    """The highest discounted return that the distribution holds."""


class QuantileKeywords(DQNKeywords, total=False):
    n_quantiles: int
    """The quantiles of each action's return."""


class R2D2Keywords(_QLearning, _Recurrent, total=False): ...


class DiscreteSACKeywords(_Transitions, _Soft, total=False):
    ent_coef: float | str
    """The temperature: a fixed number, `"auto"` to learn it from 1, or `"auto_0.1"` from 0.1."""


class SACKeywords(DiscreteSACKeywords, _Gaussian, total=False): ...


class DDPGKeywords(_Transitions, _Critics, total=False):
    action_noise: object
    """The standard deviation of the exploring noise, on the scale [-1, 1]; a schedule; or a `NormalActionNoise`."""
    policy_delay: int
    """Updates of the critics for each one of the actor."""
    target_policy_noise: float
    """The standard deviation of the noise on the next action."""
    target_noise_clip: float
    """Where the noise on the next action is clipped."""


class OfflineKeywords(Keywords, total=False):
    columns: Mapping[str, str | Sequence[str]]
    """Which columns of a log hold what, such as `dict(obs="temp_*", action="power")`."""
    episode_end: Literal["auto", "terminated", "truncated"]
    """What an episode's end means, where the data does not say."""
    action_low: float | Sequence[float]
    """The lowest action that is allowed."""
    action_high: float | Sequence[float]
    """The highest action that is allowed."""
    holdout: float
    """The share of episodes that is kept out of training."""


class BCKeywords(OfflineKeywords, _Gaussian, total=False): ...


class _OfflineTargets(OfflineKeywords, total=False):
    target_update_interval: int
    """Updates between two moves of the targets."""


class MOPPKeywords(_OfflineTargets, _Critics, total=False): ...


class IQLKeywords(_OfflineTargets, _Critics, _Gaussian, total=False):
    expectile: float
    """How far a state's value leans from the mean of its logged actions (0.5) to the best (1)."""
    weight_temp: float
    """Multiplies the advantage in the weight of a logged action."""


class _Penalised(_OfflineTargets, total=False):
    conservative_weight: float
    """The weight of the penalty on values outside the data."""


class _Conservative(_Penalised, _Soft, _Gaussian, total=False):
    initial_temperature: float
    """The first weight of the entropy."""
    soft_q_backup: bool
    """Put the entropy bonus into the critics' target."""


class CQLKeywords(_Conservative, total=False):
    n_action_samples: int
    """Actions drawn for the penalty from each source."""


class DiscreteCQLKeywords(_Penalised, _Clipped, total=False):
    alpha: float
    """The same as `conservative_weight`."""


class _Delayed(TypedDict, total=False):
    update_actor_interval: int
    """Updates of the critics for each one of the actor."""


class H2OKeywords(_Conservative, _Delayed, total=False): ...


class TD3BCKeywords(_OfflineTargets, _Critics, _Delayed, total=False):
    alpha: float
    """The weight of the critic's value against staying near the data."""
    target_smoothing_sigma: float
    """The standard deviation of the noise on the next action."""
    target_smoothing_clip: float
    """Where the noise on the next action is clipped."""
