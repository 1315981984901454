"""Signed specifications: functions that run only on what a review board has approved.

`boards` knows who is on the board, and `anchor` ties calls to its approval.
"""
