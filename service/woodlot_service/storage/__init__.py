"""Everything that persists: the database, large values stored in chunks, and datasets' files."""
