"""Reads DATA: tables, arrays, zarr and image archives."""
