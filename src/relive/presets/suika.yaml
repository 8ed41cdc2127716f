# Suika, the watermelon game, from reward alone, with weights shared across the columns
env: {id: relive/Suika-v0, kwargs: {observation: features, columns: 32}}
system: {num_envs: 16, threads: 1}
agent:
  name: column_dqn
  context: [summary]
  hidden: [64, 64]
  gamma: 0.98
  reward_scale: 0.02
  batch_size: 128
  learning_rate: {start: 1e-3, end: 5e-5, steps: 400_000}
  epsilon: {start: 1, end: 0.01, steps: 15_000}
  target_update_interval: 1_000
replay: {buffer_name: ReplayBuffer, capacity: 180_000, n_step: 2}
train:
  total_timesteps: 400_000
  update_frequency: 8
  log_interval: 5_000
  # Scores spread so widely that a few games could not pick the best policy. The last one is kept.
  eval_episodes: 0
  save_buffer: false
