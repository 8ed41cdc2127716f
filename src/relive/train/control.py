"""Changes to a run while it trains, from hotkeys, from `relive control` or from Python."""

import json
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from relive.agents import BaseAgent
from relive.agents.common.changeable_keys import live_keys
from relive.agents.common.off_policy import OffPolicyAgent
from relive.config.schema import Config
from relive.core.errors import InputError, suggest
from relive.runs.folder import RunFolder

_SWITCHES = ("n-step", "diversity", "greedy", "learning")
_COMMANDS = ("save", "quit")
_NUDGE = 0.05
_MAX_N_STEP = 1_000


class Controls:
    """Each change is written to the run's `control.jsonl`, from which a resumed run takes those that shape learning."""

    def __init__(self, run: RunFolder, agents: Mapping[str, BaseAgent], config: Config) -> None:
        self._log = run.path / "control.jsonl"
        self._agents = list(agents.values())
        first = self._agents[0]
        self.greedy = False
        self.learning = True
        self.wants_save = self.wants_quit = False
        self._live_keys = {key.replace("_", "-"): key for key in live_keys(config.agent)}
        self._configured = {name: getattr(first.config, key, None) for name, key in self._live_keys.items()}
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
        if name in _COMMANDS:
            self.wants_save = True
            self.wants_quit |= name == "quit"
            value = "done"
        elif name in _SWITCHES or name in self._live_keys:
            value = self._set(name, value)
        else:
            raise InputError(f"Unknown control {name!r}. {suggest(name, (*_SWITCHES, *self._live_keys, *_COMMANDS))}")
        change = {"time": time.time(), "env_steps": env_steps, "name": name, "value": value}
        if name in self._live_keys:
            change["config"] = str(self._configured[name])
        with self._log.open("a") as log:
            print(json.dumps(change), file=log)
        return f"{name}: {value}"

    def settings(self) -> dict[str, Any]:
        """Return each control that applies to this agent, with its value."""
        agent = self._agents[0]
        values: dict[str, Any] = {"learning": self.learning, "greedy": self.greedy}
        if self._configured["n-step"] is not None:
            values["n-step"] = agent.buffer.n_step
        if self._configured["diversity"] is not None:
            values["diversity"] = bool(agent.buffer.bonus_weight)
        for name, key in self._live_keys.items():
            if self._configured[name] is not None:
                values[name] = round(agent.now(getattr(agent.config, key)), 4)
        return values

    def restore(self, env_steps: int) -> None:
        """Make the logged changes again, unless the config has since set that probability anew."""
        latest = {}
        for line in self._log.read_bytes().splitlines() if self._log.exists() else ():
            with suppress(ValueError, LookupError, TypeError):  # A kill may have cut a line short.
                change = json.loads(line)
                latest[change["name"]] = change["value"], change.get("config")
        for name, (value, config) in latest.items():
            if self._configured.get(name) is None:
                continue
            if name in self._live_keys and config != str(self._configured[name]):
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
        if name in self._live_keys:
            nudged = {"up": min(now + _NUDGE, 1.0), "down": max(now - _NUDGE, 0.0)}
            probability = configured if value == "auto" else _probability(name, str(nudged.get(value, value)))
            for each in self._agents:
                setattr(each.config, self._live_keys[name], probability)
            return value if value == "auto" else f"{probability:.6g}"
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


def _probability(name: str, value: str) -> float:
    try:
        probability = float(value)
    except ValueError:
        probability = math.nan
    if not 0 <= probability <= 1:
        raise InputError(f"{name}: expected a number from 0 to 1, or auto for the config's, got {value!r}.")
    return probability
