"""Fine-tunes a classifier from batches in memory: fine_tune.py MODEL.onnx DATA.npz TRAINED.onnx"""

import sys

import gradloom
import numpy as np

model, data, trained = sys.argv[1:]
arrays = dict(np.load(data))
batches = [{name: array[i : i + 32] for name, array in arrays.items()} for i in range(0, len(arrays["target"]), 32)]

trainer = gradloom.Trainer(model, loss="cross-entropy", lr=3e-3)
trainer.fit(batches, epochs=3)  # or a PyTorch DataLoader
trainer.save(trained)
print("accuracy", trainer.evaluate(arrays).accuracy)
