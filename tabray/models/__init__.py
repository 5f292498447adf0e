"""Saved predictors: the network, CatBoost and their blend."""
