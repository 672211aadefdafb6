"""From a file's bytes to a `RawTable`. `files.read_file` picks the format's reader."""
