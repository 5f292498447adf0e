# Searched unless the search's own space has a `lightgbm` section.
lightgbm:
  rate_factor: {low: 0.2, high: 4, log: true}
  num_leaves: [7, 15, 31, 63, 255]
  min_data_in_leaf: [5, 20, 100]
  lambda_l2: [0, 3, 30, 300]
  feature_fraction: [0.4, 0.7, 1]
  cat_smooth: [10, 50, 200]
starts: [{lightgbm.feature_fraction: 0.7, lightgbm.lambda_l2: 30}]
