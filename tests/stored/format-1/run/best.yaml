format: 1
target: [bought, stars, spent]
weight: share
text_model: none
seed: 0
max_ids: 4000000
refit: false
columns:
  review: {kind: text, dim: 2, buckets: 64, dropout: 0.1, encoder: pairs}
  user: {statistic: kfold, permutations: 4, folds: 8, prior_weight: 2.0, recency: 0.0,
    lag: 0.0, encoder: embedding, dim: 4, dropout: 0.1}
  item: {statistic: kfold, permutations: 4, folds: 8, prior_weight: 2.0, recency: 0.0,
    lag: 0.0, encoder: embedding, dim: 4, dropout: 0.1}
  when:date: {statistic: kfold, permutations: 4, folds: 8, prior_weight: 2.0, recency: 0.0,
    lag: 0.0, encoder: hash, dim: 4, dropout: 0.1}
  when:hour: {statistic: kfold, permutations: 4, folds: 8, prior_weight: 2.0, recency: 0.0,
    lag: 0.0, encoder: onehot, dim: 4, dropout: 0.1}
  price: {encoder: ple, bins: 4}
  when:time_of_day: {encoder: periodic, bins: 4}
  when:weekday: {encoder: periodic, bins: 4}
  when:season: {encoder: periodic, bins: 4}
  when:trend: {encoder: ple, bins: 4}
  seen: {dim: 16, buckets: 4096, dropout: 0.1, encoder: attention, item: item}
  look: {encoder: components, dim: 128}
network: {width: 8, depth: 2, taper: 1.0, dropout: 0.0, norm: none, activation: relu,
  members: 3, views: true, interactions: true, number_dim: 2}
training: {epochs: 3.0, batch_size: 64, learning_rate: 0.003, weight_decay: 0.01,
  embedding_learning_rate: 0.015, embedding_decay: 4.0, clip_norm: 1.0, averaging: 0.1,
  evaluations: 2, patience: 6, precision: auto}
combinations: {statistic: kfold, permutations: 4, folds: 8, prior_weight: 2.0, recency: 0.0,
  lag: 0.0, count: 2}
catboost: {rate_factor: 1.0, max_trees: 6, max_rows: 5000000, depth: 3, l2_leaf_reg: 3.0,
  random_strength: 1.0, one_hot_max_size: 2, permutation_count: 4, max_ctr_complexity: 4}
