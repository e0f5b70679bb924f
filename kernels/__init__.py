"""Operations and their kernel families. Pure: nothing here imports a device library."""
