# Only for resuming a search that format 1 began with --space quick. It must not change.
format: 1
search: {trials: 8, trial_rows: 1000000}
rules:
  - min_cardinality: 50
    encoder: [embedding, none]
    dim: [4, default, 64, learned]
    statistic: [default, ordered]
    permutations: [1, 4]
    recency: [0, 6]
    lag: [0, 0.03]
combinations:
  recency: [0, 6]
  lag: [0, 0.03]
training:
  epochs: {times: [0.5, 1]}
  learning_rate: [0.001, 0.003]
  embedding_learning_rate: [0.004, 0.015]
starts:
  - categorical: {recency: 6, lag: 0.03}
    combinations: {recency: 6, lag: 0.03}
  - {training.learning_rate: 0.001, training.embedding_learning_rate: 0.004}
