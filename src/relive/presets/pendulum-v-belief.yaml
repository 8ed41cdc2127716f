# Recurrent belief SAC on a pendulum that shows only its velocity
env: {id: relive/PendulumV-v0, mode: native}
system: {num_envs: 4}
agent:
  name: sac_belief_seq
  gamma: 0.98
  hidden: [64, 64]
  batch_size: 24
  state_size: 48
  belief_size: 4
  learning_rate: {start: 3e-3, end: 3e-4, steps: 24_000}
  tau: 0.02
  temperature: 0.2
  change_scale: 3
replay: {buffer_name: RNNPriReplayBuffer2, recent_capacity: 100, top_capacity: 100, length: 12, burn_in: 4, alpha: 0.3}
train: {total_timesteps: 24_000, update_frequency: 4, eval_interval: 3_000, eval_episodes: 100, eval_envs: 100}
