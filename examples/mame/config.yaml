# relive serve --config examples/mame/config.yaml, and then MAME as the first lines of pong.lua say
name: mame-pong
server:
  observation_space: {type: box, shape: [5]}
  action_space: {type: discrete, n: 3}
agent:
  name: dqn
  hidden: [64, 64]
  gamma: 0.8
  learning_starts: 500
  learning_rate: {start: 1e-3, end: 1e-4, steps: 10_000}
  epsilon: {start: 1, end: 0.02, steps: 3_000}
replay: {buffer_name: ReplayBuffer, n_step: 1}
train: {total_timesteps: 10_000, update_frequency: 1}
