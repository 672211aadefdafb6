"""Datasets. Each is a typed Parquet file, the uploaded source file, and a database row."""
