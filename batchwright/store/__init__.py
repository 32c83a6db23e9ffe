"""What is kept on disk: artifacts, shards, tables and caches."""
