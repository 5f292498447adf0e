# For a handful of cheap trials. docs/search.md explains the keys.
format: 1
search: {trials: 8, trial_rows: 1000000, bytes_price: 0.0003}

rules:
  - min_cardinality: 50
    encoder: [embedding, none]
    dim: [4, default, 64, learned]
    statistic: [default, ordered]
    permutations: [1, 4]
    recency: [0, 6]
    lag: [0, 0.03, default]
    timeline: [none, auto]
    cooccurrence: [none, auto]

combinations:
  recency: [0, 6]
  lag: [0, 0.03, default]

training:
  epochs: {times: [0.5, 1]}
  learning_rate: [0.001, 0.003]
  embedding_learning_rate: [0.004, 0.015]

starts:
  - {training.learning_rate: 0.001, training.embedding_learning_rate: 0.004}
