"""`tilewright.autotune`: the decorator, and its way to the store."""
