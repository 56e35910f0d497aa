"""NVIDIA's GPUs, through NVRTC and the driver's API."""
