"""The dense half of the model: number layers, trunk and heads."""
