"""Summarise recorded control loops, and explain their worst cycles."""
