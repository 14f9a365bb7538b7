"""Batch processing: burst discovery, and reconstruction in local processes or on a Dask cluster."""
