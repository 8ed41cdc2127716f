import json

from relive import Trainer, load_config

SUITE_PRESETS = ("pong-dqn", "minatar-breakout-dqn", "inverted-pendulum-ppo", "fetch-reach-her", "airstriker-dqn")


def trainer(run_dir, preset="debug", *, resume=False, env=None, init_from=None, **overrides):
    """Overrides are written with two underscores for the dot."""
    config = load_config(preset, {key.replace("__", "."): value for key, value in overrides.items()})
    return Trainer(config, run_dir, resume=resume, env=env, init_from=init_from)


def rows_of(run_dir):
    return [json.loads(line) for line in (run_dir / "metrics.jsonl").read_text().splitlines()]


def untimed(rows):
    return [{key: value for key, value in row.items() if not key.startswith("time/")} for row in rows]
