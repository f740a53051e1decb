"""The knowledge database on PostgreSQL with pgvector."""
