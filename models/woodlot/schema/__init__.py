"""Tables: reading, typing and turning them into feature matrices."""
