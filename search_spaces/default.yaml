# A list is a set of choices, and {low, high} a range. See docs/settings.md.
format: 1

# Each column that a rule selects is searched on its own.
rules:
  - kind: categorical
    encoder: [embedding, none]
    dim: [2, 4, 8]
    statistic: [ordered, kfold, none]
    permutations: [1, 2, 4, 8]
  - kind: categorical
    min_cardinality: 50
    encoder: [embedding, hash, none]
    dim: [4, 8, 16, 32, 64]
    statistic: [ordered, kfold]
  - kind: numeric
    encoder: [ple, periodic, standard]

combinations:
  statistic: [ordered, kfold]
  permutations: [1, 2, 4, 8]

network:
  width: [64, 128, 192, 256]
  depth: [1, 2, 3]
  dropout: {low: 0.0, high: 0.3}

training:
  learning_rate: {low: 0.001, high: 0.01, log: true}
  embedding_learning_rate: {low: 0.003, high: 0.1, log: true}
  embedding_decay: {low: 0.1, high: 10.0, log: true}
