# Looks for small embeddings. `bytes_price: 0.002` makes size count in the ranking: a trial whose
# embeddings are twice as large as another's wins only if its validation loss is at least 0.2%
# lower. Below about 100 kB, size hardly counts. See docs/search.md.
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
    lag: [0, 0.03, default]

combinations:
  recency: [0, 6]
  lag: [0, 0.03, default]

training:
  epochs: {times: [0.5, 1, 2]}
  learning_rate: {low: 0.001, high: 0.01, log: true}
  embedding_learning_rate: {low: 0.003, high: 0.05, log: true}
  embedding_decay: {low: 0.5, high: 16, log: true}

starts:
  - {categorical.encoder: none}
