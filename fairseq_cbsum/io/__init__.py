"""Files: streams, archives, tables and documents in, and atomic writes out."""
