"""The SYCL back end: OpenCL C kernels through dpctl."""
