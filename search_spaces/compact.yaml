# The best single network whose embeddings take at most a quarter of the default network's bytes.
# They are saved in int8, and cut further where that costs little. docs/search.md explains the keys.
format: 1
search: {trials: 8, bytes_share: 0.25, bytes_price: 0.0003, ensemble: false}

rules:
  - dim: [1, 2, 4, 8, default]
  - min_cardinality: 50
    encoder: [embedding, qr, none]
    dim: [1, 2, 4, 8, default, 32, learned]
    statistic: [default, ordered]
    permutations: [1, 2, 4, 8]
    recency: [0, 6]
    lag: [0, 0.03, default]
    shares: [none, auto]
    timeline: [none, auto]
    cooccurrence: [none, auto]

combinations:
  recency: [0, 6]
  lag: [0, 0.03, default]

network:
  members: {times: [1, 2]}
  activation: [relu, silu]

training:
  epochs: {times: [0.5, 1, 2]}
  learning_rate: {low: 0.001, high: 0.01, log: true}
  weight_decay: {low: 0.01, high: 3, log: true}
  embedding_learning_rate: {low: 0.003, high: 0.05, log: true}
  embedding_decay: {low: 0.5, high: 16, log: true}

# Time makes up for size.
starts:
  - {training.epochs: {times: 2}}
  - {network.members: {times: 2}}
