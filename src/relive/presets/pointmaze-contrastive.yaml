# Contrastive RL in a maze, with no reward, evaluated with a wall between start and goal
extends: pointmaze-her
# Long episodes let far places follow each other in the data. Evaluation keeps the usual limit.
env: {kwargs: {max_episode_steps: 200}}
agent:
  name: contrastive
  gamma: 0.96
  # One goal for a whole episode would leave the point at rest for most of it.
  goal_switch_steps: 30
  normalize_observations: true
  learning_rate: {start: 3e-3, end: 3e-4, steps: 80_000}
  temperature: 0.4
  learn_temperature: true
  target_entropy: 0.9
train: {total_timesteps: 80_000, update_frequency: 32, eval_kwargs: {max_episode_steps: 50}}
