# SAC on Pendulum
env: {id: Pendulum-v1}
system: {num_envs: 2}
agent:
  name: sac
  gamma: 0.98
  hidden: [64, 64]
  batch_size: 128
  learning_rate: {start: 3e-3, end: 3e-4, steps: 20_000}
  learning_starts: 400
  tau: 0.02
  temperature: 0.2
replay: {capacity: 20_000, n_step: 2}
train: {total_timesteps: 20_000, eval_interval: 2_000, eval_episodes: 50, eval_envs: 50}
