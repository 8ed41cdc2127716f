"""The `system` and `train` sections of a config."""

from typing import Annotated, Any, Literal

from pydantic import Field

from relive.core.settings import ANY_CASE, Count, Formerly, Number, Positive, PositiveCount, Section

MAX_ENVS = 65_536
DEFAULT_EVAL_MAX_STEPS = 100_000
_MAX_REPEATS = 1_000_000
"""Of work that is done in one go. A larger number is a slip, and would look like a hang."""


class SystemConfig(Section):
    num_envs: Annotated[PositiveCount, Field(le=MAX_ENVS)] = 1
    """How many copies of the env run side by side."""
    device: Annotated[str, ANY_CASE] = "auto"
    """A torch device. `auto` takes CUDA or MPS for images, your own encoder and layers of 512 or more."""
    threads: Annotated[Literal["auto"] | Annotated[PositiveCount, Field(le=1024)], ANY_CASE] = "auto"
    """For matrix products. `auto` takes one for small networks, where more would be slower."""


class TrainConfig(Section):
    """Every count is of env transitions, summed over the envs."""

    total_timesteps: Annotated[PositiveCount, Field(lt=2**63)] = 100_000
    """When to stop."""
    update_frequency: PositiveCount = 1
    """Steps for each `update`, the remainder carried. The default depends on the agent."""
    gradient_steps: Annotated[PositiveCount, Field(le=_MAX_REPEATS)] = 1
    """Batches in each `update` of an off-policy agent."""
    seed: Annotated[Count, Field(lt=2**63)] = 0
    """Fixes the envs, the networks, exploration and sampling."""
    log_interval: PositiveCount = 1_000
    """Steps between reports."""
    log_info: list[str] = Field(default_factory=list)
    """Keys of `info` whose last value in each episode is averaged, in training and in evaluation."""
    eval_interval: Count = 10_000
    """Steps between evaluations, which keep the best policy. With 0 there is only one, at the end."""
    eval_episodes: Annotated[Count, Field(le=_MAX_REPEATS)] = 10
    """Episodes in each evaluation. 0 switches evaluation off."""
    eval_envs: Annotated[PositiveCount, Field(le=MAX_ENVS)] = 1
    """How many further copies of the env play them. Their ranks follow those of the training envs."""
    eval_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Changes to `env.kwargs` for evaluation."""
    eval_actions: Annotated[Literal["auto", "greedy", "sampled"], ANY_CASE, Formerly("greedy")] = "auto"
    """Whether evaluation takes the policy's best actions (greedy) or draws them (sampled). `auto` is greedy, unless
    a PPO or REINFORCE policy scores clearly more when sampled."""
    eval_max_steps: PositiveCount = DEFAULT_EVAL_MAX_STEPS
    """The length at which an evaluation episode is cut, and counted as it stands. At the default, an env with no
    time limit is cut sooner, once an episode is far longer than any that has ended."""
    stop_return: Number | None = None
    """Stop early once an evaluation's mean return reaches this."""
    checkpoint_interval: Count = 100_000
    """Steps between checkpoints; 0 for none by steps. One is always written at the end."""
    checkpoint_seconds: Positive = 600.0
    """The longest time between checkpoints."""
    keep_checkpoints: PositiveCount = 3
    """Older ones are removed."""
    save_buffer: bool = True
    """Without the buffer, a resumed run fills a new one."""
    tensorboard: bool = True
    """Write TensorBoard events beside `metrics.jsonl`."""
