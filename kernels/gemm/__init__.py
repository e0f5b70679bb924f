"""The gemm operation and its built-in families."""
