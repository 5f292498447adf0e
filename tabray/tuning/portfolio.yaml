# Written by jobs/portfolio.py, from the validation rows of amazon, anime, insteval, retail, tennis.
format: 1
portfolio:
- categorical.recency: 12
  combinations.recency: 12
  categorical.lag: 0.03
  combinations.lag: 0.03
  numeric.encoder: periodic
  network.depth: 1
- categorical.statistic: none
  combinations.count: 0
  network.views: false
  categorical.dropout: 0.3
- categorical.statistic: ordered
  combinations.statistic: ordered
  categorical.prior_weight: 0.5
  combinations.prior_weight: 0.5
- categorical.dropout: 0.3
  training.epochs:
    times: 2
  training.embedding_decay: 2
- training.embedding_decay: 1
  training.embedding_learning_rate: 0.04
  training.epochs:
    times: 0.5
  network.views: false
- combinations.count: 48
  network.noise: 0.5
  network.members:
    times: 2
- categorical.recency: 3
  combinations.recency: 3
  categorical.lag: 0.12
  combinations.lag: 0.12
  network.dropout: 0.1
  network.depth: 3
- network.width: 256
  network.dropout: 0.2
