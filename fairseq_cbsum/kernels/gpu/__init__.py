"""The GPU back end: Triton kernels and CUDA graphs. It is imported only once it is asked for."""
