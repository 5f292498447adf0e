"""CatBoost as a model family: the baseline that the verdict is against."""
