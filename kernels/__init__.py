"""Operations and their kernel families. Nothing here imports a device library."""
