# A choice of weapon plus a spinner, learned from reward alone
env: {id: relive/Turret-v0, mode: native}
system: {num_envs: 4}
agent:
  name: hybrid_dqn
  gamma: 0.5
  batch_size: 128
  learning_rate: {start: 3e-3, end: 1e-4, steps: 30_000}
  epsilon: {start: 1.0, end: 0.1, steps: 5_000}
replay: {capacity: 30_000, n_step: 2, beta_steps: 30_000}
train: {total_timesteps: 30_000, update_frequency: 4, eval_interval: 3_000, eval_episodes: 50, eval_envs: 50}
