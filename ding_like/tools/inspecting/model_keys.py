"""What the arguments of the stock models mean. They are the keys of `policy.model`, which no schema describes."""

from collections.abc import Callable

from ding_like.config.checks.keywords import keyword_parameters

COMMON = {
    "type": "A name in MODEL_REGISTRY, or a class as `module:Name`. The algorithm's own model if left out.",
    "obs_shape": "The shape of an encoded observation; from the env or the data if left out.",
    "action_shape": "The number of choices, or of an action's entries; from the env or the data if left out.",
}

_STOCK = {
    "activation": "`relu`, `tanh`, `elu`, `gelu`, `silu`, `mish`, `leakyrelu`, `selu`, `sigmoid`, `softplus`, null, or "
    "a module, which may be text such as `nn.LeakyReLU(0.2)`.",
    "norm_type": "`LN` or `BN`, after each dense hidden layer.",
    "encoder_hidden_size_list": "The widths of the encoder's dense layers.",
    "convolve": "False flattens an observation that has the shape of an image; a mapping says so for the entries of a "
    "Dict. A config sets it to false for floats in two axes.",
    "dueling": "Separate heads for the value and the centred advantages.",
    "head_hidden_size": "The width of each head's hidden layers; null takes the encoder's.",
    "head_layer_num": "The number of hidden layers in each head.",
    "dropout": "The dropout rate.",
    "init_bias": "The initial bias of the action values.",
    "noise": "Noisy layers in the heads.",
    "v_min": "The lowest atom, as a discounted return. Returns below it are clipped.",
    "v_max": "The highest atom, as a discounted return. Returns above it are clipped.",
    "n_atom": "The number of atoms.",
    "distributional": "If false, the model gives plain values.",
    "num_quantiles": "The number of quantile fractions in each forward pass.",
    "quantile_embedding_size": "The number of cosines that encode each quantile fraction.",
    "lstm_type": "`normal` or `pytorch` for an LSTM, `gru`, or null for a dense layer. It ignores `norm_type`.",
    "lstm_size": "The recurrent layer's width; null takes the encoder's.",
    "res_link": "Add the encoder's output to the recurrent layer's.",
    "action_space": "`discrete` or `continuous`. A config takes it from the env.",
    "share_encoder": "If false, the critic has its own encoder, and its own recurrent layer if there is one.",
    "encoder": "Replaces the built-in encoder and its dense layers: `mlp`, `cnn`, `impala_cnn`, `conv1d`, "
    "`module:Class`, or in Python a class, a function or a module. It gives [B, features].",
    "encoder_kwargs": "The arguments of `encoder`, beside `obs_shape` and `observation_space`.",
    "head_hidden_size_list": "The widths of each head's hidden layers, in place of their size and number.",
    "initial_std": "The actions' initial standard deviation, on the scale [-1, 1]; null gives about 1.",
    "actor_head_hidden_size": "The width of the actor's hidden layers.",
    "actor_head_layer_num": "The number of the actor's hidden layers after the encoder.",
    "critic_head_hidden_size": "The width of a critic's hidden layers.",
    "critic_head_layer_num": "The number of the critic's hidden layers after the encoder.",
    "sigma_type": "The actions' standard deviation: `independent` of the state, `conditioned` on it, or `fixed`.",
    "fixed_sigma_value": "The standard deviation under `sigma_type: fixed`, on the scale [-1, 1].",
    "bound_type": "`tanh` squashes the actions' mean.",
    "twin_critic": "Two critics. SAC and TD3 set it.",
    "actor_hidden_size_list": "The widths of an actor's hidden layers, in place of any size and number.",
    "critic_hidden_size_list": "The widths of a critic's hidden layers, in place of any size and number.",
    "dynamics_hidden_size_list": "The widths of the hidden layers in each model of the env.",
    "actor_num": "The number of behaviour models in the ensemble.",
    "critic_num": "The number of critics.",
    "dynamics_num": "The number of dynamics models in the ensemble.",
    "with_reward": "Learn the reward too. It may be false if you give a `reward_fn`.",
    "moves": "What an action names: `cells`, counted along the rows, or `columns`. Anything else takes a dense layer.",
    "channels": "The number of filters in each layer.",
    "kernel_sizes": "One odd size for each layer.",
}

_QAC = {
    "action_space": "`reparameterization`, which SAC sets, gives a Gaussian actor; `regression`, which DDPG and TD3 "
    "set, a deterministic one.",
    "encoder_hidden_size_list": "The widths of dense layers before each head, none of them shared.",
    "actor_head_layer_num": "The actor has one hidden layer more than this.",
    "critic_head_layer_num": "Each critic has one hidden layer more than this.",
    "actor_hidden_size_list": "The widths of the actor's hidden layers, in place of the head's size and number.",
    "critic_hidden_size_list": "The widths of a critic's hidden layers, in place of the head's size and number.",
    "initial_std": "A Gaussian actor's initial standard deviation, before the tanh; null leaves it to the weights.",
    "critic_num": "The number of critics, in place of `twin_critic`.",
    "sigma_type": "`clamp` keeps log sigma in [-20, 2]; `tanh` squashes it into [-5, 2].",
    "learned_range": "The actor learns which part of [-1, 1] it uses. `init_from` sets it under wider bounds.",
}


def model_meanings(model: Callable[..., object]) -> dict[str, str]:
    """Return the meanings of a model's arguments but the shapes. They are empty for a model of the user's own."""
    bases = model.__mro__ if isinstance(model, type) else ()
    stock = [base for base in bases if base.__module__.startswith("ding_like.model.")]
    known = _STOCK | (_QAC if any(base.__name__.endswith("QAC") for base in stock) else {})
    inherited = keyword_parameters(stock[0])[0] if stock else {}
    names = (name for name in keyword_parameters(model)[0] if name not in COMMON)
    return {name: known.get(name, "") if name in inherited else "" for name in names}
