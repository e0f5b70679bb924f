"""An embedding lookup: one row of a table for each token."""


def generate(rng, tokens, vocab):
    return {"ids": rng.integers(0, vocab, tokens)}


def reference(table, ids):
    return table[ids]
