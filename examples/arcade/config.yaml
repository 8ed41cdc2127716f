# relive serve --config examples/arcade/config.yaml, and then any number of: lua5.4 examples/arcade/game.lua
name: arcade
server:
  observation_space: {type: box, shape: [4]}
  action_space:
    type: tuple
    spaces:
      - {type: discrete, n: 3}
      - {type: box, shape: [1], low: -1, high: 1}
  # This game runs far faster than real time, so it waits for the learner.
  throttle_games: true
agent: {name: hybrid_dqn, gamma: 0.9, epsilon: {start: 1, end: 0.05, steps: 15_000}}
train: {total_timesteps: 40_000, update_frequency: 8}
