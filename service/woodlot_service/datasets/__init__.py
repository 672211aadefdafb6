"""Uploaded tables: a typed Parquet file, its source file and a row in the database."""
