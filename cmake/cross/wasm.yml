channels: [conda-forge]
dependencies:
  - emscripten=4
  - nodejs
