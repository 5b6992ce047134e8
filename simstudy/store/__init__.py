"""Parquet files, the manifest and the journal of finished work. Knows no statistics."""
