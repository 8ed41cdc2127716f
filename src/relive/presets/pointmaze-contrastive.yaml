# Contrastive RL in a maze, with no reward, evaluated with a wall between start and goal
extends: pointmaze-her
agent:
  name: contrastive
  gamma: 0.98
  learning_rate: {start: 2e-3, end: 2e-4, steps: 60_000}
  temperature: 0.2
  learn_temperature: false
train: {update_frequency: 16}
