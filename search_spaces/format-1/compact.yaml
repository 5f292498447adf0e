# Only for resuming a search that format 1 began with --space compact. It must not change.
format: 1
search: {trials: 20, bytes_price: 0.002}
rules:
  - dim: [1, 2, 4, 8, default, learned]
  - min_cardinality: 50
    encoder: [embedding, qr, none]
    dim: [1, 2, 4, 8, default, 32, learned]
    statistic: [default, ordered]
    permutations: [1, 2, 4, 8]
    recency: [0, 6]
    lag: [0, 0.03]
combinations:
  recency: [0, 6]
  lag: [0, 0.03]
training:
  epochs: {times: [0.5, 1, 2]}
  learning_rate: {low: 0.001, high: 0.01, log: true}
  embedding_learning_rate: {low: 0.003, high: 0.05, log: true}
  embedding_decay: {low: 0.5, high: 16, log: true}
starts:
  - categorical: {recency: 6, lag: 0.03}
    combinations: {recency: 6, lag: 0.03}
  - {categorical.encoder: none}
