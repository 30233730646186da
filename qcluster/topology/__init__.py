"""What every member knows: the entities, how copies of them merge, and how they route."""
