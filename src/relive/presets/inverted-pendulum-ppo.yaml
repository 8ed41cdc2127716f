# MuJoCo's inverted pendulum with PPO
env: {id: InvertedPendulum-v5}
system: {num_envs: 8}
agent:
  name: ppo
  normalize_rewards: false
  normalize_observations: true
  reward_scale: 0.1
  initial_log_std: -1
  learning_rate: {start: 1e-3, end: 1e-4, steps: 50_000}
train: {total_timesteps: 50_000, update_frequency: 1_024, eval_episodes: 5}
