"""Gives the bundled tasks and stable-retro's games their Gymnasium ids, without importing them."""

import gymnasium as gym

RETRO_ENTRY_POINT = "relive.envs.retro:RetroGame"
_RETRO_STEP_LIMIT = 4_500
"""Five minutes of play at four frames a step. Many of these games never end for a player who stands still."""
_TASKS = {
    # id: module, name, steps before the time limit, arguments
    "Acrobot-v1": ("acrobot", "Acrobot", 500, {}),
    "CartPole-v1": ("cart_pole", "CartPole", 500, {}),
    "MountainCar-v0": ("mountain_car", "MountainCar", 200, {}),
    "Pendulum-v1": ("pendulum", "Pendulum", 200, {}),
    "GridMaze-v0": ("grid", "GridMaze", 200, {}),
    "GridRoom-v0": ("grid", "GridMaze", 1_000, {"layout": "four_rooms"}),
    "PointMaze-v0": ("point_maze", "PointMaze", 50, {}),
    "PendulumV-v0": ("pendulum", "PendulumV", 200, {}),
    "HiddenParameter-v0": ("hidden_parameter", "HiddenParameter", 20, {}),
    "Turret-v0": ("turret", "Turret", 20, {}),
}
COMPILED_GAMES = {
    "relive/TicTacToe-v0": "relive.envs.bundled.lines:TicTacToe",
    "relive/ConnectFour-v0": "relive.envs.bundled.lines:ConnectFour",
    "relive/Othello-v0": "relive.envs.bundled.othello:Othello",
}
"""Games of several players, which have no place in Gymnasium's registry."""
_REWARD_THRESHOLDS = {"Acrobot-v1": -100.0, "CartPole-v1": 475.0, "MountainCar-v0": -110.0}


def compiled_game(game_id: str) -> str | None:
    """Return the `module:Name` of a bundled game. Accept any letter case, and a missing version."""
    spellings = game_id.casefold(), f"{game_id.casefold()}-v0"
    return next((entry for name, entry in COMPILED_GAMES.items() if name.casefold() in spellings), None)


def register_bundled() -> None:
    for name, (module, cls, limit, kwargs) in _TASKS.items():
        if f"relive/{name}" not in gym.registry:
            gym.register(
                f"relive/{name}",
                entry_point=f"relive.envs.bundled.{module}:{cls}",
                vector_entry_point=f"relive.envs.bundled.{module}:{cls}Vector",
                reward_threshold=_REWARD_THRESHOLDS.get(name),
                max_episode_steps=limit,
                kwargs=kwargs,
            )
    if "relive/Suika-v0" not in gym.registry:
        gym.register("relive/Suika-v0", entry_point="relive.envs.suika:Suika")


def register_retro_games() -> None:
    """Register each game under stable-retro's name for it, whether or not its ROM is there."""
    import stable_retro

    for game in stable_retro.data.list_games():
        if game not in gym.registry:
            gym.register(game, RETRO_ENTRY_POINT, max_episode_steps=_RETRO_STEP_LIMIT, kwargs={"game": game})
