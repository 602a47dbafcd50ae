"""File naming and metadata of satellite products."""
