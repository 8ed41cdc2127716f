"""From the demos that the plugin records to an agent that goes on learning in the game."""

import json
import random

from tests.godot.stand_in import Collector, Game, free_port
from tests.train.helpers import rows_of


def recorded_episode(seed):
    """The plugin's format: one observation more than actions, and each action as a flat list."""
    player = Collector(random.Random(seed))
    observations, actions = [player.observe()["obs"]], []
    for _ in range(player.steps_in_episode):
        *offset, colour = observations[-1]
        move = [min(max(5 * distance, -1), 1) for distance in offset]
        player.act({"tool": colour, "move": move, "grab": 1})
        observations.append(player.observe()["obs"])
        actions.append([colour, *move, 1])
    return observations, actions


def test_recorded_demos_are_cloned_for_the_games_heads_and_fine_tuned(relive, tmp_path):
    (tmp_path / "demos.json").write_text(json.dumps([recorded_episode(seed) for seed in range(10)]))

    def train(run, *flags):
        game = Game(port := free_port(), agents=2).start()
        settings = f"env.kwargs.port={port}", "train.tensorboard=false", "train.eval_episodes=2"
        relive("train", "--env", "godot", "--run-dir", run, *(f"--set={each}" for each in settings), *flags)
        game.thread.join()
        return rows_of(tmp_path / run)[-1]

    small = "--set=agent.hidden=[32]", "--set=agent.learning_rate=0.02", "--set=offline.updates=100"
    assert train("clone", "--data", "demos.json", *small)["eval/mean_return"] > 5
    tuned = train("tuned", "--init-from", "clone", "--set=train.total_timesteps=400")
    assert tuned["updates"] > 0
    assert tuned["mean_return"] > 5
