format: 1
portfolio:
  - {training.learning_rate: 0.001, training.embedding_learning_rate: 0.004}
  - {network.width: 256, network.dropout: 0.15}
