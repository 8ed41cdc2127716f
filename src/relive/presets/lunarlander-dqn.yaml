# DQN on LunarLander (needs the box2d extra)
env: {id: LunarLander-v3}
system: {num_envs: 4}
agent:
  name: dqn
  gamma: 0.99
  hidden: [128, 128]
  batch_size: 128
  learning_rate: {start: 1e-3, end: 1e-4, steps: 150_000}
  epsilon: {start: 1.0, end: 0.02, steps: 15_000}
  target_update_interval: 250
  normalize_observations: true
  reward_scale: 0.05
replay: {capacity: 100_000, n_step: 3, beta_steps: 150_000}
train: {total_timesteps: 150_000, update_frequency: 4, eval_interval: 15_000, eval_episodes: 20, eval_envs: 4}
