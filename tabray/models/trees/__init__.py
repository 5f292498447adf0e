"""What the families of boosted trees share."""
