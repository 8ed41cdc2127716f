"""The rules for a run that starts from a clone. They keep what it has learned while the new parts catch up."""

from collections.abc import Mapping
from typing import Any

from gymnasium import Space

from relive.agents import get_policy_cfg_class, get_policy_class
from relive.config.loading import takes_keys
from relive.config.schema import Config
from relive.spaces.codec import ActionCodec
from relive.train.auto.choices import Choices
from relive.train.auto.sizes import schedule

OWN_KEYS = frozenset(
    f"agent.{key}"
    for key in ("learning_rate", "epsilon", "learning_starts", "random_runs", "diversity", "temperature", "kl_limit")
)
"""The rules for a new run leave these alone."""
_WEIGHT_AGAINST_A_CRITIC = 10.0


def agent_without_probe(spaces: tuple[Space[Any], Space[Any]], given: Mapping[str, Any]) -> str:
    """Return an agent that can go on from a clone, and takes the user's keys. `given` are the user's sections."""
    wants_buffer = bool(given.get("replay")) or "gradient_steps" in given.get("train", {})
    # PPO has the clone's very policy, and never moves far from it in one update.
    names = [*["ppo"] * (not wants_buffer), "dqn", "tqc", "sac"]
    fitting = (name for name in names if takes_keys(name, given.get("agent", {})))
    return next((name for name in fitting if not get_policy_class(name).unsupported(*spaces)), names[0])


def choose_for_clone(config: Config, clone: Mapping[str, Any], action_space: Space[Any], choices: Choices) -> None:
    """`clone` holds the sections of the clone's config."""
    total = config.total_steps
    keys = get_policy_cfg_class(config.agent.name).model_fields

    def choose(reason: str, **settings: Any) -> None:
        choices.choose(reason, {f"agent.{key}": value for key, value in settings.items() if key in keys})

    # Any step changes a continuous action, while a choice has a margin.
    rate = 1e-4 if ActionCodec(action_space).control_count else 5e-4
    choose("small updates preserve the cloned policy", learning_rate=schedule(rate, 5e-5, total), kl_limit=0.02)
    choose(
        "the cloned policy acts from the start, and explores little", epsilon=0.002, temperature=0.01, learning_starts=0
    )
    if data := (clone.get("offline") or {}).get("path"):
        choices.choose("the recordings are mixed into every batch", {"demonstrations.path": data})
        if clone["agent"]["name"] == "iql":
            choices.choose(
                "iql's data may include poor play, so only the best is imitated", {"demonstrations.best_share": 0.25}
            )
    if choices.value("demonstrations.path"):
        # An actor that climbs its critic's values meets far larger gradients than PPO's or DQN's.
        scale = _WEIGHT_AGAINST_A_CRITIC if "temperature" in keys else 1.0
        weight = schedule(scale, scale / 100, total / 2) | {"shape": "exponential"}
        choices.choose(
            "imitation fades, so that the agent can surpass the recordings", {"demonstrations.imitation_weight": weight}
        )
