"""The tables, the database engine, and copying a store."""
