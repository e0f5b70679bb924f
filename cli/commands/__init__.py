"""The commands and their flags. Each imports its work when it runs, so that none pays for another's libraries."""
