"""The stages. Each module's `run(context, folder)` fills one artifact and returns its summary."""
