# One entry for each dataset. `batchwright add` writes them, and only `kind` and `source` are
# required. Paths are relative to this file.
datasets: {}
