# The ten smoothest Laplacian eigenvectors of four rooms, from a random walk
env: {id: relive/GridRoom-v0, mode: native, kwargs: {observation: index}}
system: {num_envs: 64}
agent:
  name: allo
  gamma: 0.9
  hidden: []
  batch_size: 1_024
  learning_rate: {start: 2e-2, end: 2e-4, steps: 768_000}
  dual_rate: {start: 0.03, end: 0.003, steps: 768_000}
  learning_starts: 64_000
train: {total_timesteps: 768_000, update_frequency: 64, log_interval: 16_000, eval_interval: 128_000, eval_episodes: 1}
