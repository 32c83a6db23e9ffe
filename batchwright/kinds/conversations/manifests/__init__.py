"""From manifest files, in any container and dialect, to records and back."""
