# What a search tries on a log, unless --space names a file.
format: 1

rules:
  - kind: categorical
    dim: [4, default, 64]
    dropout: [0, 0.1, 0.3, 0.5]
  - kind: text
    encoder: [pairs, words, none]

network:
  width: {times: [0.25, 0.5, 1, 2]}
  dropout: {low: 0.0, high: 0.6}

towers:
  negatives: [256, 1024, 4096]
  parts: [3, 6, 12]
  half_life: [0.05, 0.1, 0.2, 0.5, 2]

training:
  epochs: {times: [0.5, 1, 2]}
  learning_rate: {low: 0.0001, high: 0.003, log: true}
  embedding_learning_rate: {low: 0.005, high: 0.1, log: true}
  embedding_decay: {low: 0.1, high: 4, log: true}

starts:
  - {towers.half_life: 0.2}
  - {training.embedding_decay: 1}
  - {training.epochs: {times: 2}}
