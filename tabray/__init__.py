"""Does an embedding network beat CatBoost on this table, and with which settings?"""
