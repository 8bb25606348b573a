# What exports the corpus's PyTorch and scikit-learn models, optimizes files, and fetches the published ones.
channels: [conda-forge]
dependencies:
  - python=3.12
  - pytorch-cpu=2.10
  - torchvision=0.25
  - transformers=5.17
  - onnx=1.21
  - onnxscript
  - onnxruntime=1.24=*cpu*
  - scikit-learn=1.9
  - pip
  - pip: [timm==1.0.31, onnxslim==0.1.98, onnxsim==0.8.1, skl2onnx==1.20.0]
