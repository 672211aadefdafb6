"""What all routes share: reading requests, running their work, and writing replies."""
