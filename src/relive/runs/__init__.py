"""What a run keeps on disk, and what reads it back."""
