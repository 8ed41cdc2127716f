# MinAtar's Breakout, on a 10 by 10 board
env: {id: MinAtar/Breakout-v1}
system: {num_envs: 8}
agent:
  name: dqn
  convolutions: false
  hidden: [128, 128]
  learning_rate: 5e-4
  epsilon: {start: 1, end: 0.05, steps: 30_000}
  target_update_interval: 1_000
train: {total_timesteps: 100_000, update_frequency: 8, eval_interval: 20_000, eval_episodes: 20, eval_max_steps: 5_000}
