"""Reports, previews and differences between versions, all made from tracked artifacts."""
