# Contrastive RL in a maze, with no reward, evaluated with a wall between start and goal
extends: pointmaze-her
agent: {name: contrastive, gamma: 0.95, learning_rate: 2e-3}
train: {total_timesteps: 100_000, update_frequency: 16, eval_interval: 10_000}
