"""Train games of hidden information and of cycles with no settings, and measure the distance from equilibrium exactly.

Records go to benchmarks/results/equilibrium/.
"""

import argparse
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyspiel
from scipy.special import softmax
from shimmy import OpenSpielCompatibilityV0

from benchmarks.learning.presets import run_tasks
from relive import Trainer, load_config, load_policy

RECORDS = Path(__file__).parents[1] / "results" / "equilibrium"
ROCK_PAPER_SCISSORS = np.array([0.25, 0.5, 0.25])
"""The equilibrium when rock's win pays double."""
TASKS = {
    "rps": ("benchmarks.learning.matrix_game:MatrixGame", 10),
    "kuhn": ("openspiel/kuhn_poker", 20),
    "leduc": ("openspiel/leduc_poker", 300),
    "leduc-shimmy": ("benchmarks.learning.equilibrium:shimmy_leduc", 60),
}
"""A game and its seconds."""


def shimmy_leduc() -> OpenSpielCompatibilityV0:
    """Leduc poker as Shimmy shows it: a player sees the cards and the pot, but not who has raised."""
    return OpenSpielCompatibilityV0(pyspiel.load_game("leduc_poker"))


def logits_of(policy: Any, obs: Any) -> np.ndarray:
    return policy.predict(obs, {})[0].astype(float)


def decisions(game: Any) -> dict[str, Any]:
    """Return one state for each thing that a player to move may know."""
    found, unvisited = {}, [game.new_initial_state()]
    while unvisited:
        state = unvisited.pop()
        if state.current_player() >= 0:
            found[state.information_state_string()] = state
        unvisited += map(state.child, state.legal_actions())
    return found


def exact_exploitability(game: Any, policy: Any, observe: Callable[[Any], Any]) -> float:
    """Return OpenSpiel's exploitability of a policy that plays all sides. `observe` gives a state's observation."""
    states = decisions(game)
    masks = np.array([state.legal_actions_mask() for state in states.values()], np.int8)
    seen = np.array([observe(state) for state in states.values()], np.float32)
    logits = logits_of(policy, {"observation": seen, "action_mask": masks})
    probabilities = softmax(np.where(masks, logits, -np.inf), axis=1)
    table = {
        name: [(action, row[action]) for action in state.legal_actions()]
        for (name, state), row in zip(states.items(), probabilities, strict=True)
    }
    return pyspiel.exploitability(game, table)


def measure(name: str, policy: Any) -> dict[str, Any]:
    if name == "rps":
        mix = softmax(logits_of(policy, np.array([policy.observation_space.n - 1]))[0])
        return {"mix": mix.round(4).tolist(), "distance": round(abs(mix - ROCK_PAPER_SCISSORS).max(), 4)}
    if name == "leduc-shimmy":
        game, observe = pyspiel.load_game("leduc_poker"), pyspiel.State.observation_tensor
    else:
        game = pyspiel.load_game(TASKS[name][0].removeprefix("openspiel/"))
        observe = pyspiel.State.information_state_tensor
    return {"exploitability": round(exact_exploitability(game, policy, observe), 4)}


def learn(name: str, seed: int, overrides: Mapping[str, Any]) -> dict[str, Any]:
    game, seconds = TASKS[name]
    settings = {"train.max_seconds": seconds, "train.seed": seed, "system.threads": 1, **overrides}
    config = load_config({"env": {"id": game}, "agent": {"name": "auto"}}, settings)
    with tempfile.TemporaryDirectory() as folder:
        steps = Trainer(config, folder).train().env_steps
        return {"seconds": config.train.max_seconds, "env_steps": steps} | measure(name, load_policy(folder))


def describe(name: str, record: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} {value}" for key, value in record.items())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learning.equilibrium", description=__doc__)
    run_tasks(parser, TASKS, RECORDS, learn, describe)


if __name__ == "__main__":
    main()
