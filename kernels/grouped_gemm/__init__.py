"""A GEMM for each group of rows, as the experts of a mixture need. It shares its kernels with `gemm`."""
