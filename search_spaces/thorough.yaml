# For a hundred trials or more, on a cluster. docs/search.md explains the keys.
format: 1
search: {trials: 100, trial_rows: 100000000, bytes_price: 0.0003, patience: 40}

rules:
  - kind: categorical
    encoder: [embedding, onehot, none]
    dim: [1, 2, 4, 8, default, learned]
    statistic: [ordered, kfold, beta, count, none]
    permutations: [1, 2, 4, 8, 16]
    recency: [0, 3, 6, 12]
    lag: [0, 0.03, 0.06, 0.12]
    dropout: [0.02, 0.1, 0.3]
    prior_weight: [0.5, 2, 8, 32]
  - kind: categorical
    min_cardinality: 50
    encoder: [embedding, hash, qr, none]
    dim: [2, 4, 8, default, 32, 64, 128, learned]
    folds: [4, 8, 32]
    shares: [none, auto]
    timeline: [none, auto]
    means: [none, auto]
    cooccurrence: [none, auto]
    distinct: [none, auto]
  - kind: numeric
    encoder: [default, ple, bins, periodic, cdf, log, standard]
    bins: {times: [0.25, 1, 4]}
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
  timeline: [none, auto]
  count: [0, 8, 24, 48, 64]
  statistic: [ordered, kfold, beta]
  permutations: [1, 2, 4, 8, 16]
  folds: [4, 8, 32]
  prior_weight: [0.5, 2, 8, 32]

network:
  members: {times: [1, 2, 3]}
  width: [64, 128, 256, 512]
  depth: [1, 2, 3, 4]
  dropout: {low: 0.0, high: 0.5}
  activation: [relu, silu]
  interactions: [true, false]
  views: [true, false]
  noise: [default, 0.5]
  number_dim: {times: [0.5, 1, 2]}

training:
  epochs: {times: [0.25, 0.5, 1, 2, 4]}
  batch_size: {times: [0.25, 0.5, 1, 2]}
  learning_rate: {low: 0.0003, high: 0.02, log: true}
  weight_decay: {low: 0.001, high: 3, log: true}
  embedding_learning_rate: {low: 0.001, high: 0.1, log: true}
  embedding_decay: {low: 0.1, high: 32, log: true}
  averaging: [0.03, 0.1, 0.3]

starts:
  - {training.learning_rate: 0.001, training.embedding_learning_rate: 0.004}
  - {combinations.count: 64}
  - {network.activation: silu}
