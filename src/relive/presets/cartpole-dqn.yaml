# DQN with priorities and 5-step returns on CartPole
env: {id: CartPole-v1}
system: {num_envs: 4}
agent:
  name: dqn
  gamma: 0.995
  hidden: [64, 64]
  batch_size: 128
  normalize_observations: true
  learning_rate: {start: 2e-3, end: 2e-4, steps: 50_000}
  epsilon: {start: 1.0, end: 0.02, steps: 5_000}
  learning_starts: 500
  target_update_interval: 200
replay: {buffer_name: PrioritizedReplayBuffer, capacity: 100_000, n_step: 5, beta_steps: 50_000}
train: {total_timesteps: 50_000, update_frequency: 4, eval_interval: 2_500, eval_episodes: 20, eval_envs: 20}
