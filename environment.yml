# The toolchain that ./dev installs. Anyone who brings these libraries can use plain CMake instead.
channels: [conda-forge]
dependencies:
  - gxx=15
  - cmake=4
  - ninja
  - ccache
  - onednn=3.13=omp*
  - libhwy=1.4
  - libonnx=1.22
  - libprotobuf
  - cli11
  - fmt
  - nlohmann_json
  - libzip
  - zlib
  - gtest
  - gmock
  - benchmark
  - clang-tools=22
  - clang-22  # for the built-in headers, which clang-tidy needs
  - python=3.11
  - pytest
  - pytest-xdist
  - ruff
  - mypy
  - numpy
  - onnx=1.22
  - onnxruntime=*=*cpu*
