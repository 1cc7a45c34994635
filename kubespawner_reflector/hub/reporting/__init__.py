"""Saying why. It hears of what has happened and decides nothing: the rest works without it."""
