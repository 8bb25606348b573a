# The frameworks that gradloom.export is tested on. `./dev test --full` installs them.
channels: [conda-forge]
dependencies:
  - python=3.12
  - pytorch-cpu=2.10
  - transformers=5.17
  - onnx=1.21
  - onnxscript
  - onnxruntime=*=*cpu*
  - jax=0.10
  - jaxlib=*=*cpu*
  - cloudpickle
  - pytest
  - pip
  - pip: [keras==3.16.*, tensorflow-cpu==2.22.*, tf2onnx==1.17.*]
