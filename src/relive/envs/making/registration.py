"""Gives the bundled tasks their Gymnasium ids, without importing them."""

import gymnasium as gym

_TASKS = {
    # id: module, name, steps before the time limit, arguments
    "GridMaze": ("grid", "GridMaze", 200, {}),
    "GridRoom": ("grid", "GridMaze", 1_000, {"layout": "four_rooms"}),
    "PointMaze": ("point_maze", "PointMaze", 50, {}),
    "PendulumV": ("pendulum", "PendulumV", 200, {}),
    "HiddenParameter": ("hidden_parameter", "HiddenParameter", 20, {}),
    "Turret": ("turret", "Turret", 20, {}),
}


def register_bundled() -> None:
    for name, (module, cls, limit, kwargs) in _TASKS.items():
        if f"relive/{name}-v0" not in gym.registry:
            gym.register(
                f"relive/{name}-v0",
                entry_point=f"relive.envs.bundled.{module}:{cls}",
                vector_entry_point=f"relive.envs.bundled.{module}:{cls}Vector",
                max_episode_steps=limit,
                kwargs=kwargs,
            )
    if "relive/Suika-v0" not in gym.registry:
        gym.register("relive/Suika-v0", entry_point="relive.envs.suika:Suika")
