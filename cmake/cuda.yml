# What the CUDA module is built and checked with, on a machine that has no CUDA toolkit.
channels: [conda-forge]
dependencies:
  - cuda-version=13
  - cuda-nvcc-tools # CMake finds the toolkit by nvcc, which compiles nothing here
  - cuda-crt
  - cuda-cudart-dev
  - cuda-driver-dev
  - cuda-nvrtc-dev
  - libcublas-dev
  - libcudnn-dev=9
  - nccl
