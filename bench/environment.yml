# The programs that gradloom is checked and timed against. `./dev bench` installs them.
channels: [conda-forge]
dependencies:
  - python=3.12
  - pytorch-cpu=2.10
  - transformers=5.17
  - onnx=1.21
  - onnxscript
  - onnxruntime=*=*cpu*
  - numpy
  - jax=0.10
  - jaxlib=*=*cpu*
  - optax
  - time
  - pip
  - pip: [peft==0.22.0, sentence-transformers==6.3.0]
