# Only for resuming a search that format 1 began with --space default. It must not change.
format: 1
search.trials: 20
rules:
  - kind: categorical
    dim: [2, 4, 8, default, learned]
    statistic: [default, ordered, none]
    permutations: [1, 2, 4, 8]
    recency: [0, 3, 6, 12]
    lag: [0, 0.03, 0.06, 0.12]
  - kind: categorical
    min_cardinality: 50
    encoder: [embedding, hash, none]
    dim: [4, 8, default, 32, 64, learned]
    statistic: [default, ordered]
    prior_weight: [0.5, 2, 8]
  - kind: numeric
    encoder: [default, periodic, cdf]
  - kind: text
    encoder: [pairs, words]
    dropout: [0.1, 0.3, 0.5]
  - kind: history
    encoder: [attention, mean]
    dropout: [0.1, 0.3, 0.5]
  - kind: vector
    dim: [16, 48, 128]
combinations:
  recency: [0, 3, 6, 12]
  lag: [0, 0.03, 0.06, 0.12]
  count: [8, 24, 48]
  statistic: [default, ordered]
  permutations: [1, 2, 4, 8]
  prior_weight: [0.5, 2, 8]
network:
  members: {times: [1, 2]}
  width: [64, 128, 256]
  depth: [1, 2, 3]
  dropout: {low: 0.0, high: 0.4}
training:
  epochs: {times: [0.25, 0.5, 1, 2]}
  learning_rate: {low: 0.001, high: 0.01, log: true}
  weight_decay: {low: 0.01, high: 3, log: true}
  embedding_learning_rate: {low: 0.003, high: 0.05, log: true}
  embedding_decay: {low: 0.5, high: 16, log: true}
catboost:
  rate_factor: {low: 0.3, high: 6, log: true}
  depth: [4, 6, 8, 10]
  l2_leaf_reg: {low: 1, high: 100, log: true}
  random_strength: {low: 0.1, high: 10, log: true}
  one_hot_max_size: [2, 16, 64]
  permutation_count: [1, 2, 4, 8]
  max_ctr_complexity: [1, 2, 3, 4, 6]
starts:
  - categorical: {recency: 6, lag: 0.03}
    combinations: {recency: 6, lag: 0.03}
  - {training.learning_rate: 0.001, training.embedding_learning_rate: 0.004}
  - {network.width: 256, network.dropout: 0.15}
  - {catboost.rate_factor: 3}
  - {catboost.depth: 8}
