"""From a built dataset to batches: order, batching and the loader."""
