# Atari Pong from pixels on a CPU: small frames, a small network, and each frame stored once
env: {id: ALE/Pong-v5, mode: native, kwargs: {reward_clipping: false, img_height: 42, img_width: 42}}
system: {num_envs: 16}
agent:
  name: dqn
  subtract_background: true
  filters: [[16, 6, 3], [32, 3, 2]]
  features: 0
  hidden: [128]
  layer_norm: true
  batch_size: 64
  gamma: 0.98
  learning_rate: {start: 7e-4, end: 2e-5, steps: 1_200_000}
  learning_starts: 10_000
  reward_clip: 1
  epsilon: {start: 1, end: 0.01, steps: 80_000}
  target_update_interval: 2_000
replay: {buffer_name: ReplayBuffer, capacity: 200_000, frame_stack: 4, n_step: 5}
train:
  total_timesteps: 1_200_000
  update_frequency: 16
  log_interval: 10_000
  eval_interval: 400_000
  eval_episodes: 8
  eval_envs: 8
  checkpoint_interval: 0
