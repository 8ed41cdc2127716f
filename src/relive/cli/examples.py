"""The examples that end each command's `--help`. tests/cli/test_help.py runs them in this order, in one folder."""

EXAMPLES: dict[str, dict[str, str]] = {
    "train": {
        "relive train --env CartPole-v1 --minutes 0.5 --run-dir runs/cartpole": "Let it choose the agent and settings",
        "relive train --env my_env.py:MyEnv --minutes 2": "Train on an env class of your own",
        "relive train cartpole-ppo --set agent.learning_rate=1e-3": "Train a preset, with one key changed",
        "relive train cartpole-ppo --seeds 0 1": "Train two seeds side by side, and summarise them",
        "relive train tictactoe-league --run-dir runs/tictactoe": "Learn a two-player game by self-play",
        "relive train --resume --run-dir runs/cartpole --minutes 1": "Continue a run until it has had a minute in all",
    },
    "tune": {
        "relive tune --env CartPole-v1 --minutes 10": "Search the settings of the agent that is chosen for this env",
        "relive tune cartpole-ppo --trials 20 --set tune.fixed=agent.gamma": "Improve a preset, but for one key",
    },
    "eval": {
        "relive eval runs/cartpole --episodes 100": "Score the best policy",
        "relive eval runs/cartpole --checkpoint last --json": "Score the last policy, for a script to read",
        "relive eval runs/cartpole --episodes 1 --video cartpole.gif": "Make a video",
    },
    "watch": {
        "relive watch runs/cartpole": "Watch until you close the window",
        "relive watch runs/cartpole --checkpoint best --fps 10": "Watch the best policy in slow motion",
    },
    "control": {
        "relive control runs/cartpole": "Show the latest metrics, and the controls that this run has",
        "relive control runs/cartpole quit": "Save a checkpoint and stop",
    },
    "report": {
        "relive report runs/cartpole": "Write runs/cartpole/report.html",
        "relive report runs --trust": "Also record videos of envs that are your own code",
        "relive report runs --output all.html": "Compare all the runs in a folder",
    },
    "export": {
        "relive export runs/cartpole policy.onnx": "Export the best policy",
    },
    "check": {
        "relive check --env my_env.py:MyEnv": "Check an env class of your own",
    },
    "record": {
        "relive record --env MountainCar-v0 --keys left=0,none=1,right=2": "Play at the keyboard",
        "relive record --env CartPole-v1 --policy runs/cartpole -o play.relive": "Let a trained policy play",
    },
    "tournament": {
        "relive tournament runs/tictactoe": "See whether later snapshots beat earlier ones",
        "relive tournament runs/tictactoe --tournament-mode full --episodes 50": "Let every pair of snapshots play",
    },
    "play": {
        "relive play runs/tictactoe": "Make the first move",
        "relive play runs/tictactoe --side player_2": "Let the policy begin",
    },
    "serve": {
        "relive serve --env CartPole-v1 --agent dqn": "Train from games that have this env's spaces",
        "relive serve --policy runs/cartpole": "Let a trained policy play the games that connect",
    },
    "verify": {
        "relive verify cartpole-dqn --set replay.n_step=3": "Test the replay buffer with 3-step returns",
    },
    "list": {
        "relive list agents": "See what each agent is for",
        "relive list keys train": "See the keys of one section, with their defaults",
        "relive list keys ppo": "See the keys of one agent",
        "relive list keys learning_rate": "Search the keys",
    },
}

FIRST_STEPS = {
    "relive train --env CartPole-v1 --minutes 0.5 --run-dir runs/cartpole": "Train an agent",
    "relive watch runs/cartpole": "Watch it play",
    "relive train --env my_env.py:MyEnv --minutes 2": "Train on an env class of your own",
    "relive train --help": "See a command's flags and examples",
}


def epilog(examples: dict[str, str]) -> str:
    """Return commands and their purposes as the end of a help page. `\\b` keeps Click from wrapping a paragraph."""
    paragraphs = [f"  # {purpose}\n  {command}" for command, purpose in examples.items()]
    return "\b\nExamples:\n" + "\n\n\b\n".join(paragraphs)
