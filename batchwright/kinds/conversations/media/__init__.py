"""From image and video files to resized bytes in patch order."""
