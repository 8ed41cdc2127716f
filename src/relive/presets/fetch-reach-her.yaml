# Gymnasium-Robotics' FetchReach with SAC and hindsight goals
env: {id: FetchReach-v4}
system: {num_envs: 2}
agent:
  name: sac
  gamma: 0.95
  hidden: [64, 64]
  batch_size: 128
  learning_rate: 2e-3
  tau: 0.02
  temperature: 0.1
  normalize_observations: true
replay: {buffer_name: HindsightReplayBuffer, capacity: 100_000}
train: {total_timesteps: 10_000, update_frequency: 2, log_info: [is_success], eval_interval: 2_500}
