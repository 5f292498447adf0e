# Searched unless the search's own space has a `catboost` section.
catboost:
  rate_factor: {low: 0.3, high: 6, log: true}
  depth: [4, 6, 8, 10]
  l2_leaf_reg: {low: 1, high: 100, log: true}
  random_strength: {low: 0.1, high: 10, log: true}
  one_hot_max_size: [2, 16, 64]
  permutation_count: [1, 2, 4, 8]
  max_ctr_complexity: [1, 2, 3, 4, 6]
starts: [{catboost.rate_factor: 3}, {catboost.depth: 8}]
