"""Whether a policy plays better with its most likely actions (greedy) or with actions drawn from it (sampled)."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from relive.agents.common.actor_critic import ActorCritic
from relive.core.files import PathLike
from relive.runs.policies import read_policy, stored_sections
from relive.train.evaluation.episodes import Evaluation

_STANDARD_ERRORS = 2.0
"""Sampling has to win by this many, since a policy that repeats itself is easier to work with."""
_LARGE_GAP = 0.25
"""As a fraction of the larger of two returns."""


def may_need_sampling(policy: object) -> bool:
    """Policy gradients improve the sampled policy alone. Its greedy form can walk into a wall for ever."""
    return isinstance(policy, ActorCritic)


def play_better_way(play: Callable[[bool], Evaluation], sampled_estimate: float = math.nan) -> Evaluation:
    """Return `play(deterministic)` for the better way, with both returns in its `info` if both were played.

    `sampled_estimate` is the sampled policy's return, if known. A greedy policy that reaches it saves the second play.
    """
    greedy = play(True)
    if greedy.mean_return >= sampled_estimate or greedy.out_of_time:
        return greedy
    sampled = play(False)
    if sampled.out_of_time:
        greedy.out_of_time = True  # Which way is better remains open.
        return greedy
    standard_error = math.sqrt(sum(each.std_return**2 / max(each.episodes - 1, 1) for each in (greedy, sampled)))
    better = sampled if sampled.mean_return - greedy.mean_return > _STANDARD_ERRORS * standard_error else greedy
    better.info |= {"greedy_return": greedy.mean_return, "sampled_return": sampled.mean_return}
    return better


def describe_gap(result: Evaluation, sampled_estimate: float) -> str | None:
    """Return a warning if sampled actions score far above greedy ones."""
    if result.out_of_time:
        return None
    if result.sampled and "greedy_return" in result.info:
        greedy, sampled = result.info["greedy_return"], result.mean_return
        advice = "`relive eval` and `relive export` take the better way; in Python, pass deterministic=False."
    elif not result.sampled and "sampled_return" not in result.info:
        greedy, sampled = result.mean_return, sampled_estimate
        advice = "To evaluate it as it was trained, set train.eval_actions to auto or sampled."
    else:
        return None
    if sampled - greedy > _LARGE_GAP * max(abs(sampled), abs(greedy)):
        return f"This policy scores {sampled:.3g} with sampled actions, but {greedy:.3g} with greedy ones. {advice}"
    return None


def stored_way(path: PathLike, stored: Mapping[str, Any]) -> str:
    """Return "greedy" or "sampled" for a policy file read from `path`, or "auto" if no evaluation has compared them.

    The best policy's file records the way that scored. The run's other checkpoints follow it.
    """
    way = _recorded_way(stored)
    if way == "auto" and Path(path).expanduser().is_dir():
        return _recorded_way(read_policy(path, "best"))
    return way


def _recorded_way(stored: Mapping[str, Any]) -> str:
    return str(stored_sections(stored).get("train", {}).get("eval_actions", "greedy"))
