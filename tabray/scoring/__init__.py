"""Losses, metrics, calibration, blending and the paired verdict."""
