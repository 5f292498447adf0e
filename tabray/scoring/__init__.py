"""Metrics, calibration, blending, the gate and the verdict."""
