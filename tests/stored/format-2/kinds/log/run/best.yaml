format: 1
user: user
item: item
seed: 0
max_ids: 4000000
refit: false
popularity: {half_life: 1000.0, max_seconds: 600.0}
ials: {half_life: 1000.0, max_seconds: 600.0, factors: 4, regularization: 5.92591,
  alpha: 4.0, iterations: 12}
ease: {half_life: 1000.0, max_seconds: 600.0, regularization: 400.0, max_items: 15000}
network: {width: 8, dropout: 0.3, number_dim: 8}
training: {epochs: 1.0, batch_size: 128, learning_rate: 0.0003, weight_decay: 0.01,
  embedding_learning_rate: 0.025, embedding_decay: 0.35, clip_norm: 1.0, averaging: 0.1,
  evaluations: 2, patience: 8, seed_offset: 0, list_rows: 1024}
columns:
  item: {encoder: embedding, dropout: 0.0}
  user: {encoder: embedding, dim: 16, dropout: 0.5}
towers: {negatives: 1024, parts: 6, half_life: 0.1}
