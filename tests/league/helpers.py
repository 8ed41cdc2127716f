from tests.train.helpers import trainer

TEAMS = {"red": ["red_0", "red_1"], "blue": ["blue_0", "blue_1"]}


def league(run_dir, game="tictactoe_v3", agent="ppo", *, resume=False, **overrides):
    config = {
        "env": {"id": game},
        "system": {"num_envs": 4},
        "league": {"alternation_steps": 200},
        "agent": {"name": agent, "hidden": [16]} | ({"learning_starts": 50} if agent == "dqn" else {}),
        "train": {"total_timesteps": 800, "update_frequency": 64, "log_interval": 200, "tensorboard": False},
    }
    return trainer(run_dir, config, resume=resume, **overrides)


def watch(run):
    """Return a list that grows by the side and the steps of each turn."""
    seen, collect = [], run.source.collect

    def recording(learner, wanted):
        block = collect(learner, wanted)
        seen.append((block.side, block.steps))
        return block

    run.source.collect = recording
    return seen
