# For a few dozen trials. docs/search.md explains the keys.
format: 1
search: {trials: 20, bytes_price: 0.0003}

# Each column that a rule selects has settings of its own.
rules:
  - kind: categorical
    encoder: [embedding, none]
    dim: [2, 4, 8, default]
    dropout: [0.1, 0.3]
    statistic: [default, ordered, none]
    permutations: [1, 2, 4, 8]
    prior_weight: [0.5, 2, 8]
    recency: [0, 3, 6, 12]
    lag: [0, 0.03, 0.06, 0.12]
  - kind: categorical
    min_cardinality: 50
    encoder: [embedding, hash, none]
    dim: [4, 8, default, 32, 64, learned]
    shares: [none, auto]
    timeline: [none, auto]
    means: [none, auto]
    cooccurrence: [none, auto]
    distinct: [none, auto]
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
  count: [0, 8, 24, 48]
  statistic: [default, ordered]
  permutations: [1, 2, 4, 8]
  prior_weight: [0.5, 2, 8]

network:
  members: {times: [1, 2]}
  width: [64, 128, 256]
  depth: [1, 2, 3]
  dropout: {low: 0.0, high: 0.4}
  activation: [relu, silu]
  views: [true, false]
  noise: [default, 0.5]

training:
  epochs: {times: [0.25, 0.5, 1, 2]}
  learning_rate: {low: 0.001, high: 0.01, log: true}
  weight_decay: {low: 0.01, high: 3, log: true}
  embedding_learning_rate: {low: 0.003, high: 0.05, log: true}
  embedding_decay: {low: 0.5, high: 16, log: true}
