"""The Triton toolchain. Only `compiler` and `sources` import Triton itself."""
