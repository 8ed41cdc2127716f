"""The checks of action masks, and of envs that need one."""

import re
from collections.abc import Iterator

import numpy as np

from relive.checks.findings import Finding, describe_error
from relive.checks.player import Move, Player, StepError
from relive.core.errors import InputError
from relive.spaces.masks import ACTION_MASK

_GIVE_A_MASK = "Return info['action_mask'] from reset and step, with 1 for each legal action and 0 for the others."
_MEND_THE_MASK = "Compute the mask from the state after the move, by the rule that step applies."
_LIKE_A_MASK = re.compile(r"(get_)?((legal|valid|available|avail)_(actions?|moves)(_masks?)?|(action_)?masks?)")
_TRIES = 30


class MaskRecord:
    """What random play has shown about masks, and about which actions the env accepts."""

    def __init__(self) -> None:
        self.accepted: set[str] = set()
        self._steps = 0
        self._masked = 0
        self._dead_ends = 0
        self._refused = 0
        self._restricted = 0
        self._lowest_reward = np.inf
        self._stalled = 0
        """Steps that paid the lowest reward and left the observation as it was."""
        self._lowest = 0
        """All the steps that paid the lowest reward."""

    @property
    def mostly_refused(self) -> bool:
        """Whether the env has taken next to none of the actions that a mask picked out."""
        return self._refused >= 0.9 * self._restricted

    def add(self, player: Player, move: Move, changed: bool) -> None:
        if isinstance(move.action, np.integer):
            self.accepted.add(str(move.action))
        self._steps += 1
        if move.reward < self._lowest_reward:
            self._lowest_reward = move.reward
            self._stalled = self._lowest = 0
        if move.reward == self._lowest_reward:
            self._lowest += 1
            self._stalled += not changed
        if move.legal is None:
            return
        self._masked += 1
        if player.masks.leaves_no_action(move.legal):
            self._dead_ends += 1
        elif move.legal.any() and not move.legal.all():
            self._restricted += 1
            self._refused += _is_refused(move, changed)

    def findings(self, player: Player) -> Iterator[Finding]:
        if self._restricted and self.mostly_refused and _accepts_forbidden_actions(player):
            yield _inverted()
            return
        if 0 < self._masked < self._steps:
            problem = f"The action mask was missing at {self._steps - self._masked:,} of {self._steps:,} steps."
            yield Finding("error", "mask-missing", problem, _GIVE_A_MASK)
        if self._dead_ends:
            problem = f"The action mask allowed no action at {self._dead_ends:,} steps at which the episode went on."
            yield Finding("error", "mask-empty", problem, "End the episode there, or keep a pass action legal.")
        if not player.masks.size:
            return
        if not self._masked and (unread := _unread_mask(player)):
            problem = f"The env has {unread}, which looks like an action mask, but relive does not read that name."
            yield Finding("warning", "mask-missing", problem, _GIVE_A_MASK)
        elif self._lowest_reward < 0 and max(10, 0.02 * self._steps) < self._stalled == self._lowest < self._steps:
            symptom = (
                f"{self._stalled / self._steps:.0%} of random actions changed nothing and paid "
                f"{self._lowest_reward:g}, as illegal ones would"
            )
            if self._masked:
                problem = f"{symptom}, though the action mask allowed them."
                yield Finding("warning", "mask-wrong", problem, _MEND_THE_MASK)
            else:
                problem = f"{symptom}, and no action mask rules them out."
                yield Finding("warning", "mask-missing", problem, f"An agent learns faster with a mask. {_GIVE_A_MASK}")


def explain_failed_step(player: Player, error: StepError, record: MaskRecord) -> Finding:
    """Find out, by trying other actions in the same state, whether `step` raised because of its action."""
    assert error.__cause__ is not None
    failure = f"{error} raised {describe_error(error.__cause__)}."
    is_masked = player.legal is not None
    accepts_another = player.masks.size and _accepts_another(player)
    if record.mostly_refused and _accepts_forbidden_actions(player):
        return _inverted()
    if accepts_another:
        if is_masked:
            problem = f"The action mask allowed an action that the env refuses: {failure}"
            return Finding("error", "mask-wrong", problem, _MEND_THE_MASK)
        advice = f"If the action is illegal there, the env needs a mask. {_GIVE_A_MASK}"
        if str(error.action) not in record.accepted:
            advice += " If it is never legal, shrink action_space."
        return Finding("error", "mask-missing", f"{failure} Other actions work, and there is no action mask.", advice)
    return Finding("error", "exception", failure, "step must work for every action in action_space.")


def explain_refusal(error: InputError) -> Finding:
    """Return the finding for something that an env gave, and that training would refuse."""
    if str(error).startswith(ACTION_MASK):
        return Finding("error", "mask-wrong", str(error), _GIVE_A_MASK)
    advice = "reset gives (obs, info), step (obs, reward, terminated, truncated, info); obs fits observation_space."
    return Finding("error", "interface", str(error), advice)


def _inverted() -> Finding:
    problem = "The action mask looks inverted: the env refuses the actions that it allows, and takes the others."
    return Finding("error", "mask-inverted", problem, "Give 1 or True for a legal action, and 0 or False otherwise.")


def _is_refused(move: Move, changed: bool) -> bool:
    """Envs answer an illegal action by ignoring it, or by ending the episode with a penalty."""
    return not changed or (move.terminated and move.reward < 0)


def _accepts_another(player: Player) -> bool:
    for _ in range(10 * _TRIES):
        try:
            player.step(player.random_action())
        except StepError:
            continue
        return True
    return False


def _accepts_forbidden_actions(player: Player) -> bool:
    player.reset(0)
    tried = accepted = 0
    for _ in range(_TRIES):
        if player.legal is None:
            return False
        is_forbidden = not player.legal.all()
        try:
            move = player.step(player.random_action(forbidden=True))
        except StepError:
            return False
        tried += is_forbidden
        accepted += is_forbidden and not _is_refused(move, move.changed)
        if move.ended:
            player.reset()
    return accepted > tried / 2


def _unread_mask(player: Player) -> str | None:
    keys = (f"info[{key!r}]" for key in player.info if _LIKE_A_MASK.fullmatch(str(key)))
    env = player.env.unwrapped
    methods = (f"{name}()" for name in dir(type(env)) if _LIKE_A_MASK.fullmatch(name) and callable(getattr(env, name)))
    return next(keys, None) or next(methods, None)
