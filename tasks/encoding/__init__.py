"""The two ways in which the encode stage comes by its shards, and what they share."""
