# Suika from images, for trying agents and worker counts; the suika preset learns far faster
env: {id: relive/Suika-v0, kwargs: {observation: image, columns: 16}}
system: {num_envs: 4}
agent: {name: dqn, hidden: [256], gamma: 0.97, reward_scale: 0.02, learning_rate: 1e-4, normalize_observations: true}
replay: {capacity: 50_000}
train: {total_timesteps: 500_000, update_frequency: 16, eval_interval: 50_000, save_buffer: false}
