"""A stand-in for a Godot game with the RL Agents plugin. It needs only the standard library.

Run as a script, it takes the flags that an exported game does, --game=NAME, and --crash_at=TURN.
"""

import json
import math
import random
import socket
import struct
import sys
import threading
import time


class Collector:
    """Walks to a coin, and takes it with the tool of the coin's colour. Random play earns about 0.

    Its heads are mixed, and not in alphabetical order.
    """

    steps_in_episode = 40
    tools = 2

    def __init__(self, rng):
        self.rng = rng
        self.reset()

    def observation_space(self):
        return {"obs": {"size": [3], "space": "box"}}

    def action_space(self):
        return {
            "tool": {"size": self.tools, "action_type": "discrete"},
            "move": {"size": 2, "action_type": "continuous"},
            "grab": {"size": 2, "action_type": "discrete"},
        }

    def reset(self):
        self.steps = 0
        self.position = [0.0, 0.0]
        self.place_coin()

    def place_coin(self):
        self.coin = [self.rng.uniform(-1, 1), self.rng.uniform(-1, 1)]
        self.colour = self.rng.randrange(self.tools)

    def observe(self):
        return {"obs": [self.coin[0] - self.position[0], self.coin[1] - self.position[1], self.colour]}

    def act(self, action):
        """Return the reward, `done` and the info."""
        assert [type(action[head]) for head in ("tool", "move", "grab")] == [int, list, int]
        assert max(map(abs, action["move"])) <= 1
        before = math.dist(self.position, self.coin)
        self.position = [place + 0.2 * push for place, push in zip(self.position, action["move"], strict=True)]
        distance = math.dist(self.position, self.coin)
        reward = 0.5 * (before - distance)
        if action["grab"] and distance < 0.25 and action["tool"] == self.colour:
            reward += 1
            self.place_coin()
        elif action["grab"]:
            reward -= 0.02
        self.steps += 1
        is_over = self.steps == self.steps_in_episode
        return reward, is_over, {"truncated": is_over, "distance": distance}


class Camera(Collector):
    """Sees a bright quarter in a picture, and is paid for naming it. It has three keys and one head."""

    steps_in_episode = 5

    def observation_space(self):
        return {
            "speed": {"size": [2], "space": "box"},
            "camera_2d": {"size": [3, 36, 36], "space": "box"},
            "gear": {"size": 3, "space": "discrete"},
        }

    def action_space(self):
        return {"quarter": {"size": 4, "action_type": "discrete"}}

    def place_coin(self):
        self.quarter = self.rng.randrange(4)

    def observe(self):
        bright, dark = "ff8040" * 18, "000000" * 18
        rows = [(dark + bright if self.quarter % 2 else bright + dark) * 18, dark * 36]
        picture = "".join(reversed(rows) if self.quarter // 2 else rows)
        return {"speed": [self.rng.random(), 5.0], "camera_2d": picture, "gear": self.steps % 3}

    def act(self, action):
        reward = float(action["quarter"] == self.quarter)
        self.place_coin()
        self.steps += 1
        return reward, self.steps == self.steps_in_episode, {}


class Game:
    """The plugin's side of the protocol. It connects once.

    `is_old` sends one space for all agents, and no `info`. `tamper(game, reply)` returns what to send in a reply's
    place: a message, raw bytes, or None to hang up.
    """

    def __init__(self, port, kind=Collector, agents=8, seed=0, is_old=False, tamper=None):
        self.port = port
        self.agents = [kind(random.Random(1_000 * seed + number)) for number in range(agents)]
        self.seed = seed
        self.is_old = is_old
        self.tamper = tamper
        self.turns = 0
        self.was_closed = False

    def start(self):
        self.thread = threading.Thread(target=self.run, daemon=True)
        self.thread.start()
        return self

    def run(self):
        with self.connect() as connection, connection.makefile("rb") as stream:

            def receive():
                header = stream.read(4)
                return json.loads(stream.read(*struct.unpack("<I", header))) if header else {"type": "gone"}

            assert receive() == {"type": "handshake", "major_version": "0", "minor_version": "7"}
            try:
                while (message := receive())["type"] not in ("close", "gone"):
                    reply = getattr(self, f"on_{message['type']}")(message)
                    if self.tamper is not None and (reply := self.tamper(self, reply)) is None:
                        return
                    if not isinstance(reply, bytes):
                        body = json.dumps(reply, separators=(",", ":")).encode()
                        reply = struct.pack("<I", len(body)) + body
                    connection.sendall(reply)
            except ConnectionError:
                return
            self.was_closed = message["type"] == "close"

    def connect(self):
        """Press Play as soon as the trainer waits."""
        for _ in range(6_000):
            try:
                connection = socket.create_connection(("127.0.0.1", self.port))
            except ConnectionRefusedError:
                time.sleep(0.02)
                continue
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return connection
        raise TimeoutError

    def on_env_info(self, message):
        observations = [agent.observation_space() for agent in self.agents]
        actions = [agent.action_space() for agent in self.agents]
        reply = {"type": "env_info", "n_agents": len(self.agents)}
        if self.is_old:
            return reply | {"observation_space": observations[0], "action_space": actions[0]}
        names = ["shared_policy"] * len(self.agents)
        return reply | {"observation_space": observations, "action_space": actions, "agent_policy_names": names}

    def on_reset(self, message):
        for agent in self.agents:
            agent.reset()
        return {"type": "reset", "obs": [agent.observe() for agent in self.agents]}

    def on_action(self, message):
        self.turns += 1
        results = [agent.act(action) for agent, action in zip(self.agents, message["action"], strict=True)]
        rewards, dones, infos = map(list, zip(*results, strict=True))
        for agent, done in zip(self.agents, dones, strict=True):
            if done:
                agent.reset()
        reply = {"type": "step", "obs": [agent.observe() for agent in self.agents], "reward": rewards, "done": dones}
        return reply if self.is_old else reply | {"info": infos}


def actions_from_output(output, action_space):
    """Read one row of a model's `output` as the plugin does. Its search for the largest logit starts at 0."""
    action, rest = {}, [float(value) for value in output]
    for name, head in action_space.items():
        size = head["size"]
        if head["action_type"] == "discrete":
            best = max(rest[:size])
            action[name] = rest.index(best) if best > 0 else 0
            rest = rest[size:]
        else:
            action[name] = [min(max(mean, -1.0), 1.0) for mean in rest[:size]]
            rest = rest[2 * size :]
    assert not rest
    return action


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def exported(folder, line=f'exec "{sys.executable}" -S "{__file__}" "$@"'):
    """Return a program that logs its flags, and then runs a line of shell."""
    program = folder / "my game.x86_64"
    program.write_text(f'#!/bin/sh\necho "$@" >> "{folder}/flags"\n{line}\n')
    program.chmod(0o755)
    return str(program)


if __name__ == "__main__":
    flags = dict(word.lstrip("-").partition("=")[::2] for word in sys.argv[1:])
    kind = {"collector": Collector, "camera": Camera}[flags.get("game", "collector")]
    game = Game(int(flags.get("port", 11008)), kind, seed=int(flags.get("env_seed", 1)))
    if "crash_at" in flags:
        game.tamper = lambda game, reply: None if game.turns == int(flags["crash_at"]) + game.seed else reply
    game.run()
