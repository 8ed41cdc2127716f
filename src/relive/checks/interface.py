"""The checks of an env's interface: what relive had to adapt, and what Gymnasium's own checker says."""

import warnings
from collections.abc import Iterator

from gymnasium.utils.env_checker import check_env

from relive.checks.findings import Finding, describe_error
from relive.checks.subject import Subject
from relive.core.arguments import accepts
from relive.envs.making.adapter import CurrentApi, layers
from relive.envs.vector.infos import NOTES

_CURRENT_API = (
    "relive adapts it, but other libraries will not. Subclass gymnasium.Env, give reset(self, seed=None, options=None) "
    "the result (obs, info), and step the result (obs, reward, terminated, truncated, info)."
)


def check_adaptations(subject: Subject) -> Iterator[Finding]:
    with subject.player() as player:
        if notes := player.env.metadata.get(NOTES):
            problem, _, advice = " ".join(notes).rpartition(". ")
            yield Finding("warning", "adapted", f"{problem}.", advice)
        faults = []
        for env in (layer.env for layer in layers(player.env) if isinstance(layer, CurrentApi)):
            if not accepts(env.reset, "seed"):
                faults.append("reset takes no seed")
            player.reset(0)
            result = env.step(player.random_action())
            if len(result) == 4:
                faults.append("step returns 4 values, so a time limit looks like termination")
            if not isinstance(result[-1], dict):
                faults.append("info is no dict")
            start: object = env.reset()
            if not (isinstance(start, tuple) and isinstance(start[-1], dict)):
                faults.append("reset returns no info")
        if faults:
            problem = f"The env follows the old Gym API: {'; '.join(dict.fromkeys(faults))}."
            yield Finding("warning", "old-api", problem, _CURRENT_API)


def check_with_gymnasium(subject: Subject) -> Iterator[Finding]:
    with subject.player() as player, warnings.catch_warnings():
        player.reset(0)
        # Its warnings are about style, such as infinite bounds.
        warnings.simplefilter("ignore")
        try:
            check_env(player.env, skip_render_check=True, skip_close_check=True)
        except Exception as error:
            # It takes no notice of masks, so an env that has one may well refuse its actions.
            if player.legal is None:
                problem = f"Gymnasium's own checker says: {describe_error(error)}."
                yield Finding("warning", "gymnasium", problem, "Mend it: relive copes, but other libraries may not.")
