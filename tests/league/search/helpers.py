import torch

from relive import load_config
from relive.agents.alphazero import SearchPolicy
from relive.league.games.game import Game
from relive.league.search.player import search_player
from tests.train.helpers import trainer

GAMES = "tests.league.search.games"
TICTACTOE = "relive/TicTacToe-v0"


def settings(game, **kwargs):
    return {
        "env": {"id": game, "kwargs": kwargs},
        "system": {"num_envs": 16, "threads": 1},
        "league": {"alternation_steps": 320},
        "agent": {"name": "alphazero", "hidden": [32], "simulations": 8, "batch_size": 64, "learning_starts": 64},
        "train": {"total_timesteps": 640, "update_frequency": 16, "eval_episodes": 4, "tensorboard": False},
    }


def self_play(run_dir, game=TICTACTOE, *, resume=False, **overrides):
    return trainer(run_dir, settings(game), resume=resume, **overrides)


def blank_player(name, simulations, overrides=None, **kwargs):
    """Return a game, and a player whose network knows nothing."""
    config = load_config(settings(name, **kwargs), {"agent.gamma": 1.0, **(overrides or {})})
    game = Game(config)
    policy = SearchPolicy(*game.spaces[0], config.agent)
    with torch.no_grad():
        for weights in policy.parameters():
            weights.zero_()
    return game, search_player(policy, game, config, simulations)


def table_after(game, moves):
    table = game.new_table(0)
    table.reset(0)
    for move in moves:
        table.play(dict.fromkeys(table.waiting, move))
    return table
