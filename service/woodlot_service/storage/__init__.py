"""The tables, the transactions over them, and large values stored in chunks."""
