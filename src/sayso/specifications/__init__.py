"""Signed specifications: functions that run only on what a review board has approved."""
