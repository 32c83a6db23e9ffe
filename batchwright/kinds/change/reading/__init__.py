"""Decodes the files of one scene, a window at a time."""
