"""What a member keeps on disk."""
