"""Changes to a run while it trains, from hotkeys, from `relive control` or from Python."""

import json
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from relive.agents import BaseAgent
from relive.agents.common.off_policy import OffPolicyAgent
from relive.config.schema import Config
from relive.core.errors import InputError, suggest
from relive.runs.folder import RunFolder

SWITCHES, CHANCES, ORDERS = ("n-step", "diversity", "greedy", "learning"), ("epsilon", "expert-ratio"), ("save", "quit")
_NUDGE, _MAX_N_STEP = 0.05, 1_000


class Controls:
    """Each change is written to the run's `control.jsonl`, from which a resumed run takes those that shape learning."""

    def __init__(self, run: RunFolder, agents: Mapping[str, BaseAgent], config: Config) -> None:
        self._log, self._agents = run.path / "control.jsonl", list(agents.values())
        first = self._agents[0]
        self.greedy, self.learning, self.wants_save, self.wants_quit = False, True, False, False
        self._configured = {name: getattr(first.config, name.replace("-", "_"), None) for name in CHANCES}
        self._configured |= {"n-step": getattr(first.buffer, "n_step", None)}
        self._configured |= {"diversity": first.buffer.bonus_weight if getattr(first, "visits", None) else None}
        self._hints = {"diversity": " Set agent.diversity in the config."} if hasattr(first, "visits") else {}
        if config.ray and config.ray.epsilon_ladder:
            self._configured["epsilon"], self._hints["epsilon"] = None, " ray.epsilon_ladder fixes each actor's."

    def apply(self, name: str, value: str | None, env_steps: int) -> str:
        """Make a change, or refuse it with the reason. Return what holds now."""
        name, value = name.lower().replace("_", "-"), "toggle" if value is None else str(value).lower()
        if name in ("pause", "resume"):
            is_on = _switched(name, value, False) == (name == "resume")
            name, value = "learning", "on" if is_on else "off"
        if name in ORDERS:
            self.wants_save, self.wants_quit, value = True, self.wants_quit or name == "quit", "done"
        elif name in SWITCHES or name in CHANCES:
            value = self._set(name, value)
        else:
            raise InputError(f"Unknown control {name!r}. {suggest(name, (*SWITCHES, *CHANCES, *ORDERS))}")
        change = {"time": time.time(), "env_steps": env_steps, "name": name, "value": value}
        with self._log.open("a") as log:
            print(json.dumps(change | ({"config": str(self._configured[name])} if name in CHANCES else {})), file=log)
        return f"{name}: {value}"

    def settings(self) -> dict[str, Any]:
        """Return each control that applies to this agent, with its value."""
        agent = self._agents[0]
        values: dict[str, Any] = {"learning": self.learning, "greedy": self.greedy}
        if self._configured["n-step"] is not None:
            values["n-step"] = agent.buffer.n_step
        if self._configured["diversity"] is not None:
            values["diversity"] = bool(agent.buffer.bonus_weight)
        chances = [name for name in CHANCES if self._configured[name] is not None]
        return values | {name: round(agent.now(getattr(agent.config, name.replace("-", "_"))), 4) for name in chances}

    def restore(self, env_steps: int) -> None:
        """Make the logged changes again, unless the config has since set that chance anew."""
        latest = {}
        for line in self._log.read_bytes().splitlines() if self._log.exists() else ():
            with suppress(ValueError, LookupError, TypeError):  # A kill may have cut a line short.
                change = json.loads(line)
                latest[change["name"]] = change["value"], change.get("config")
        for name, (value, config) in latest.items():
            if self._configured.get(name) is None:
                continue
            if name in CHANCES and config != str(self._configured[name]):
                self.apply(name, "auto", env_steps)
            else:
                self._set(name, value)

    def _set(self, name: str, value: str) -> str:
        agent, configured = self._agents[0], self._configured.get(name)
        if name == "greedy" and not isinstance(agent, OffPolicyAgent):
            raise InputError(f"greedy: {type(agent).__name__} learns only from actions that it drew itself.")
        if name in self._configured and configured is None:
            hint = self._hints.get(name, "")
            raise InputError(f"{name}: this run's {type(agent).__name__} has no such setting.{hint}")
        now = self.settings()[name]
        if name in CHANCES:
            nudged = {"up": min(now + _NUDGE, 1.0), "down": max(now - _NUDGE, 0.0)}
            chance = configured if value == "auto" else _chance(name, str(nudged.get(value, value)))
            for each in self._agents:
                setattr(each.config, name.replace("-", "_"), chance)
            return value if value == "auto" else f"{chance:.6g}"
        if name == "n-step":
            steps = self._n_step(value, now)
            for each in self._agents:
                each.buffer.n_step = steps
            return str(steps)
        is_on = _switched(name, value, now)
        if name == "diversity":
            for each in self._agents:
                each.buffer.bonus_weight = (configured or 0.0) * is_on
        else:
            setattr(self, name, is_on)
        return "on" if is_on else "off"

    def _n_step(self, value: str, now: int) -> int:
        if value.isdecimal() and len(value) < 10 and 1 <= int(value) <= _MAX_N_STEP:
            return int(value)
        if not _switched("n-step", value, now > 1):
            return 1
        if self._configured["n-step"] == 1:
            raise InputError("n-step: replay.n_step is 1 in this run, so give a number, as in `n-step 3`.")
        return self._configured["n-step"] or 1


def _switched(name: str, value: str, is_on: bool) -> bool:
    if value not in ("on", "off", "toggle"):
        numbers = f", or a number from 1 to {_MAX_N_STEP:,}" * (name == "n-step")
        raise InputError(f"{name}: expected on or off{numbers}, got {value!r}.")
    return not is_on if value == "toggle" else value == "on"


def _chance(name: str, value: str) -> float:
    try:
        chance = float(value)
    except ValueError:
        chance = math.nan
    if not 0 <= chance <= 1:
        raise InputError(f"{name}: expected a number from 0 to 1, or auto for the config's, got {value!r}.")
    return chance
