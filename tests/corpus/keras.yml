# What exports the corpus's Keras, TensorFlow and JAX models.
channels: [conda-forge]
dependencies:
  - python=3.12
  - pip
  - pip:
      - tensorflow-cpu==2.22.1
      - numpy==2.4.6  # this TensorFlow cannot be imported with 2.6
      - keras==3.16.0
      - tf2onnx==1.17.0
      - jax2onnx==0.17.1
      - jax==0.10.2
      - flax==0.12.8
      - onnxruntime==1.32.0
