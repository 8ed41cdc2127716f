"""When the agent updates: the replay ratio, and what happens if steps come in rounds or too fast."""

from relive.agents import BaseAgent
from relive.agents.common.remote_actor import VERSION
from relive.core.steps import Block


class Pacer:
    """Runs one update for every `frequency` stored steps, as soon as it is due."""

    frequency = 1
    """Set by the trainer, from `train.update_frequency`."""
    unspent_steps = 0
    """Stored steps that no update has used up."""
    version = 0
    """How many blocks have been followed by updates."""
    is_mid_round = False
    """Whether steps that were collected together are still being handed over. Updates wait for the last."""

    def admit(self, block: Block, agent: BaseAgent) -> Block:
        """Return the part of a block that the agent is to store."""
        self.unspent_steps += len(block.steps.env_ids)
        return block

    def progress(self, block: Block) -> int:
        """Return how much a block counts toward the run's total."""
        return len(block.steps.env_ids)

    def take_updates(self, due: int) -> int:
        """Return how many of the updates that are due run now. Those that stay in `unspent_steps` remain due."""
        self.unspent_steps -= due * self.frequency
        return due


class OfflinePacer(Pacer):
    """No steps arrive. Each block is one update, and counts as one step."""

    def admit(self, block: Block, agent: BaseAgent) -> Block:
        self.unspent_steps = self.frequency
        return block

    def progress(self, block: Block) -> int:
        return 1


class OnPolicyPacer(Pacer):
    """One update takes every step there is, so a second would find none."""

    def take_updates(self, due: int) -> int:
        return min(super().take_updates(due), 1)


class LivePacer(Pacer):
    """For steps that another thread delivers. All that were waiting after one update are stored before the next."""

    def __init__(self, max_backlog: int, *, skips_updates: bool, max_policy_lag: int | None) -> None:
        self.max_backlog = max_backlog
        self._skips_updates = skips_updates
        self._max_policy_lag = max_policy_lag
        self.delivered = 0
        """Only the delivering thread writes this count of steps, and it writes no other."""
        self.taken = 0
        self.delivered_at_update = 0
        self.stale_steps = 0
        self.skipped_updates = 0

    @property
    def backlog(self) -> int:
        """The updates that are owed, with those that the waiting steps will make due."""
        return self.unspent_steps // self.frequency + (self.delivered - self.taken) // self.frequency

    def admit(self, block: Block, agent: BaseAgent) -> Block:
        steps = block.steps
        self.taken += len(steps.env_ids)
        if self._max_policy_lag is not None and len(steps.env_ids):
            is_stale = steps.info[VERSION] < self.version - self._max_policy_lag
            if stale := int(is_stale.sum()):
                self.stale_steps += stale
                agent.end_episode(steps.env_ids[is_stale])
                block = Block(steps.rows(~is_stale), (len(is_stale) - stale,))
        return super().admit(block, agent)

    def take_updates(self, due: int) -> int:
        if self.taken < self.delivered_at_update:
            return 0
        skipped = max(due - 1 - self.max_backlog, 0) if self._skips_updates else 0
        self.skipped_updates += skipped
        super().take_updates(1 + skipped)
        return 1
