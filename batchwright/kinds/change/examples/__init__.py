"""Turns a crop of a scene into what the model sees."""
