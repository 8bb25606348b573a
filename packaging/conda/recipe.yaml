# rattler-build build --recipe packaging/conda --channel conda-forge
context:
  version: 0.1.0

package:
  name: gradloom
  version: ${{ version }}

source:
  path: ../..

build:
  skip: not linux
  script:
    - cmake -B build -G Ninja $CMAKE_ARGS -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX=$PREFIX
      -DGRADLOOM_BUILD_TESTS=OFF -DGRADLOOM_CUDA=OFF -DGRADLOOM_PYTHON=ON -DPython_EXECUTABLE=$PYTHON
      -DGRADLOOM_PYTHON_DESTINATION=$SP_DIR/gradloom
    - cmake --build build
    - cmake --install build

requirements:
  build:
    - ${{ compiler("cxx") }}
    - cmake >=3.25
    - ninja
    - pkg-config
  host:
    - cli11
    - dlpack
    - fmt
    - giflib
    - leptonica
    - libabseil
    - libarrow
    - libhwy >=1.4
    - libjpeg-turbo
    - libonnx >=1.22
    - libparquet
    - libpng
    - libprotobuf
    - libtiff >=4.5
    - libutf8proc
    - pcre2
    - libwebp-base
    - libzip
    - mpich
    - nanobind
    - nlohmann_json
    - python >=3.11
    - tomlplusplus
    - xxhash
    - zlib
  run:
    - numpy
    - python

tests:
  - script: gradloom --version
  - python:
      imports: [gradloom]

about:
  summary: Trains ONNX models
  license: Apache-2.0
  license_file: LICENSE
