# For the tests and the benchmark that drive a browser.
channels: [conda-forge]
dependencies:
  - python=3.12
  - numpy
  - pytest
  - safetensors
  - selenium
