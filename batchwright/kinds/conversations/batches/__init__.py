"""From stored tokens and bytes to items and batches. Nothing here reads settings or sources."""
