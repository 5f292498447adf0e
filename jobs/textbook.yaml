# The usual tabular embedding network, to compare the defaults with:
#   tabray fit DATA --target COL --out RUN --config jobs/textbook.yaml
format: 1
categorical:
  {encoder: embedding, dim: half, statistic: none, dropout: 0, shares: none, timeline: none, means: none,
   cooccurrence: none, distinct: none}
numeric: {encoder: standard}
combinations: {count: 0, timeline: none}
network: {width: 256, depth: 3, taper: 0.5, norm: batch, dropout: 0.3, members: 1, interactions: false}
training: {learning_rate: 0.001, embedding_learning_rate: 0.001, embedding_decay: 0, averaging: 0}
