"""What all routes share: reading requests, writing replies and describing both."""
