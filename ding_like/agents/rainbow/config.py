"""The agent's settings."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from ding_like.config.schema import Count, Fraction, NonNegative, Number, Section, Whole


class Settings(Section):
    """Mutable. An assignment is checked as a keyword is, and a misspelt name raises ValueError."""

    model_config = ConfigDict(frozen=False, validate_assignment=True)


class AgentConfig(Settings):
    """An agent reads these when it is built. `state_shape` and `action_space_size` must be set."""

    state_shape: tuple[Count, ...] = ()
    action_space_size: Whole = 0
    replay_capacity: Count = 10_000
    batch_size: Count = 32
    discount_factor: Fraction = 0.99
    target_update_steps: Count = 20
    gradient_norm: Number = 20
    use_double: bool = True
    huber_loss: bool = False
    use_distributional: bool = True
    n_atoms: Annotated[Count, Field(ge=2)] = 51
    v_min: Number = -1
    v_max: Number = 1
    use_prioritized_experience_replay: bool = True
    alpha: NonNegative = 0.6
    beta_start: Fraction = 0.4
    beta_end: Fraction = 1.0
    beta_t_start: Whole = 0
    beta_t_end: Whole = 10_000
    network_device: Any = "cpu"
    replay_device: Any = "cpu"
    executor: Literal["auto", "eager", "compiled"] = "auto"

    def beta_at(self, step: int) -> float:
        if step >= self.beta_t_end:
            return self.beta_end
        progress = (step - self.beta_t_start) / (self.beta_t_end - self.beta_t_start) if step > self.beta_t_start else 0
        return self.beta_start + (self.beta_end - self.beta_start) * progress
