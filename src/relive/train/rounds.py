"""Many small rounds of acting, storing and learning, with the trainer's bookkeeping done once for all of them."""

from relive.agents import BaseAgent, OffPolicyAgent
from relive.core.jit import running_time
from relive.core.steps import Steps
from relive.train.learner import Learner
from relive.train.sources.compiled import CompiledSource

_CALLED_IN_A_ROUND = (
    *("current_exploration", "store_block", "store_steps", "store_transition", "add_to_normalizer"),
    *("update", "begin_update", "sample", "learn"),
)


class Rounds:
    """For a compiled env and an agent that updates every few turns. The result is the same as round by round.

    A round of a small network takes no longer than checking that the network and the loss are unchanged, and counting
    episodes. So rounds follow each other directly, as long as no code of the user's runs that could change anything.
    """

    def __init__(self, source: CompiledSource, learner: Learner) -> None:
        self._source = source
        self._learner = learner

    def run(self, steps: int, deadline: float) -> Steps | None:
        """Take at most `steps` steps, and start no round after `deadline`. Return them, or None if it cannot."""
        learner, actor = self._learner, self._source.actor
        agent, pacer, count = learner.agent, learner.pacer, self._source.num_envs
        turns = -(-pacer.frequency // count)
        rows = turns * count
        if actor is None or pacer.unspent_steps or rows % pacer.frequency or learner.controls.greedy:
            return None
        rounds = min(steps // rows, actor.most_turns // turns)
        if rounds < 2 or actor.records_info or not (_is_built_in(agent) and agent.is_fused and actor.is_current()):
            return None
        sizes, played = (count,) * turns, 0
        assert agent.loss_kernel is not None
        try:
            with agent.loss_kernel.unchanged():
                while played < rounds * turns and ((start := running_time()) < deadline or not played):
                    latest = actor.play_on(played, turns, agent.current_exploration())
                    played += turns
                    learner.acting_seconds += running_time() - start
                    agent.store_block(latest, sizes)
                    pacer.unspent_steps += rows
                    learner.env_steps += rows
                    learner.learn()
        finally:
            # Also after an error: if a bad value of the env's caused it, this one names the cause.
            taken = self._source.checked(actor.recorded(played))
        learner.episodes.add(taken)
        return taken


def _is_built_in(agent: BaseAgent) -> bool:
    if not isinstance(agent, OffPolicyAgent) or not type(agent).__module__.startswith("relive."):
        return False
    # A buffer of the user's might also keep the arrays that it is given, which the next rounds overwrite.
    methods = [agent.buffer.add, *(getattr(agent, name) for name in _CALLED_IN_A_ROUND)]
    return all(getattr(method, "__globals__", {}).get("__name__", "").startswith("relive.") for method in methods)
