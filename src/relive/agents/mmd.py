"""Magnetic mirror descent (Sokota et al. 2023): PPO that settles near an equilibrium in self-play.

Plain policy gradients circle an equilibrium, since each player keeps overshooting the other. A pull towards a slowly
moving average of the policy, the magnet, damps the circling, and vanishes once the policy is at rest. What is left of
the circling cancels out in the policy's average over time, which is what a run evaluates and saves.
"""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from gymnasium import Space
from pydantic import Field

from relive.agents.common.action_average import ActionAverage
from relive.agents.common.config import AgentConfig
from relive.agents.common.kernels.ppo import Targets
from relive.agents.common.registry import register_agent
from relive.agents.common.rollout import Trajectories
from relive.agents.ppo import PPO, PPOConfig
from relive.core.errors import InputError
from relive.core.nested import Array
from relive.core.schedules import Scheduled
from relive.core.settings import ANY_CASE, Fraction, Number, Positive
from relive.nets.optimizer import Target

_LARGEST_BONUS = 10.0
"""In standard deviations of the advantages. One very unlikely action must not outweigh a whole batch."""
_SHORTEST_MAGNET_LAG = 10
"""In updates. A magnet that keeps up with the policy damps nothing."""
_STEPS_FOR_EACH_IMITATION, _FEWEST_IMITATIONS = 256, 2
_Beta = Annotated[Number, Field(ge=0, lt=1)]


class MMDConfig(PPOConfig):
    """The settings of `MMD`. Loss weights are in standard deviations of the advantages, at any reward scale."""

    search_space: ClassVar[Mapping[str, Any]] = {
        "agent.learning_rate": AgentConfig.search_space["agent.learning_rate"],
        "agent.hidden": AgentConfig.search_space["agent.hidden"],
        "agent.entropy_weight": {"factor": 4},
        "agent.magnet_weight": {"factor": 4},
        "agent.epochs": [1, 2, 4, 10],
    }

    resumable_keys = (*PPOConfig.resumable_keys, "magnet_weight", "magnet_lag", "average_lag", "barrier_weight")

    magnet_weight: Scheduled = 0.5
    """The weight of the KL divergence from the magnet, a slowly moving copy of the policy. A larger weight damps cycles
    more, but learns more slowly."""
    magnet_lag: Fraction = 0.02
    """The magnet averages the weights over about this fraction of the updates so far, and at least 10."""
    average: Annotated[Literal["weights", "actions"], ANY_CASE] = "weights"
    """What is averaged to give the policy that is evaluated and saved. `actions` comes nearer to an equilibrium if
    observations recur. It needs discrete actions, and no GRU, convolutions or encoder."""
    average_lag: Fraction = 0.15
    """The `average` covers about this fraction of the updates so far."""
    barrier_weight: Scheduled = 0.03
    """The weight of a penalty on probabilities near 0. It keeps rare moves in use, so that replies to them are learned.
    Continuous actions have none."""
    entropy_weight: Scheduled = 0.02
    """The weight of the entropy bonus, which keeps the policy exploring."""
    adam_betas: tuple[_Beta, _Beta] = (0.0, 0.999)
    """The decay rates of Adam's running means of the gradient and of its square. Momentum would amplify cycles."""
    max_grad_norm: Positive | None = 10.0
    """A gradient with a larger norm is scaled down to this one."""


def barrier_bonus(log_prob: Array, uniform_log_prob: Array) -> Array:
    """Return the advantages [T] whose policy gradient lowers KL(uniform ‖ policy)."""
    return np.expm1(np.minimum(uniform_log_prob - log_prob, 30))


@register_agent("mmd")
class MMD(PPO):
    """PPO whose self-play approaches an equilibrium, for games with hidden information, such as poker.

    Its advantages are regularised, and its policy is a mixed strategy: play it with `deterministic=False`.
    """

    config_class = MMDConfig
    default_train: ClassVar[Mapping[str, Any]] = {**PPO.default_train, "eval_actions": "sampled"}
    counters = (*PPO.counters, "rollouts")
    rollouts = 0

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: Any = None, **options: Any):
        super().__init__(observation_space, action_space, config, **options)
        self.magnet = Target(self.policy, self.optimizer)
        self.average: Target | ActionAverage
        if self.config.average == "weights":
            self.average = Target(self.policy, self.optimizer)
        elif ActionAverage.fits(self.policy):
            self.average = ActionAverage(self.policy, fused=self.config.fused)
        else:
            raise InputError(
                "agent.average: actions needs discrete actions, and no GRU, convolutions or encoder. Choose weights."
            )
        self.magnet.module.normalizer = self.average.module.normalizer = self.policy.normalizer

    @property
    def finished_policy(self) -> Any:
        return self.average.module

    def update(self) -> dict[str, float]:
        if not (metrics := super().update()):
            return {}
        self.magnet.follow(1 / max(_SHORTEST_MAGNET_LAG, self.config.magnet_lag * self.rollouts))
        if isinstance(self.average, Target):
            self.average.follow(self._share_of_average)
        self.rollouts += 1
        return metrics

    def regularized(self, steps: Trajectories, advantage: Array, log_prob: Array) -> Array:
        """Return the advantages [T] with the magnet's and the barrier's terms. `log_prob` [T] is of the actions."""
        magnet: Any = self.magnet.module
        output, _ = magnet.predict(steps.obs, {} if steps.hidden is None else {"hidden": steps.hidden})
        controls = steps.controls if magnet.codec.control_count else None
        pull = magnet.log_prob(output, steps.obs, steps.choices, controls) - log_prob
        bonus = self.now(self.config.magnet_weight) * pull
        if controls is None:
            uniform_log_prob = magnet.log_prob(np.zeros_like(output), steps.obs, steps.choices, None)
            bonus += self.now(self.config.barrier_weight) * barrier_bonus(log_prob, uniform_log_prob)
        return advantage / (advantage.std() or 1) + bonus.clip(-_LARGEST_BONUS, _LARGEST_BONUS)

    def _learn_for_epochs(self, learner: Any, steps: Trajectories, targets: Targets, rate: float) -> list[Any]:
        if isinstance(self.average, ActionAverage):
            self.average.add(steps.obs, self._share_of_average)
            imitations = max(len(steps.ends) // _STEPS_FOR_EACH_IMITATION, _FEWEST_IMITATIONS)
            self.average.imitate(imitations, rate, self.rng)
        # Only now, so that the critic goes on learning the game's own returns.
        advantage = self.regularized(steps, targets.advantage, targets.log_prob)
        return super()._learn_for_epochs(learner, steps, targets._replace(advantage=advantage), rate)

    def adopt_policy(self) -> None:
        self.magnet.follow(1)
        self.average.module.load_state_dict(self.policy.state_dict())

    def describe(self) -> list[str]:
        return [*super().describe()[:-1], "MMD"]

    @property
    def _share_of_average(self) -> float:
        return float(1 / (1 + self.config.average_lag * self.rollouts))
