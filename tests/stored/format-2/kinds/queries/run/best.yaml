format: 1
target: [grade]
query: q
seed: 0
max_ids: 4000000
refit: false
network: {width: 8, depth: 2, taper: 1.0, dropout: 0.0, norm: none, activation: relu,
  members: 1, views: true, interactions: true, number_dim: 8, noise: 0.0, embedding_dtype: float32}
training: {epochs: 2.0, batch_size: 64, learning_rate: 0.003, weight_decay: 0.01,
  embedding_learning_rate: 0.015, embedding_decay: 2.5, clip_norm: 1.0, averaging: 0.1,
  evaluations: 2, patience: 6, precision: float32, seed_offset: 0, listwise: 0.2,
  list_rows: 16}
combinations: {statistic: kfold, permutations: 4, folds: 8, prior_weight: 2.0, recency: 0.0,
  lag: 0.0, horizon: 0.25, count: 2, timeline: none}
columns:
  q: {statistic: kfold, permutations: 4, folds: 8, prior_weight: 2.0, recency: 0.0,
    lag: 0.0, horizon: 0.25, encoder: embedding, dim: 4, dropout: 0.1, shares: none,
    timeline: none, means: none, cooccurrence: none, distinct: none}
  item: {statistic: kfold, permutations: 4, folds: 8, prior_weight: 2.0, recency: 0.0,
    lag: 0.0, horizon: 0.25, encoder: embedding, dim: 4, dropout: 0.1, shares: none,
    timeline: none, means: none, cooccurrence: none, distinct: none}
  price: {encoder: ple, bins: 4}
catboost: {rate_factor: 1.0, max_trees: 5, max_rows: 5000000, seed_offset: 0, max_classes: 32,
  depth: 6, l2_leaf_reg: 3.0, random_strength: 1.0, one_hot_max_size: 64, permutation_count: 4,
  max_ctr_complexity: 4}
