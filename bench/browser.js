// The worker of browser.py.
importScripts("index.js");

const read = async (name) => new Uint8Array(await (await fetch(name)).arrayBuffer());
const median = (values) => values.sort((a, b) => a - b)[values.length >> 1];

async function samples(part) {
  const [images, labels] = [await read(`${part}-images`), await read(`${part}-labels`)];
  return { image: { data: images, shape: [labels.length, 1, 28, 28] }, target: { data: labels, shape: [labels.length] } };
}

const works = {
  async gradloom(steps) {
    const runtime = await gradloom.load(await read("step.loom"));
    const times = [];
    runtime.train(await samples("train"), steps, ({ seconds }) => void times.push(1000 * seconds));
    const { accuracy } = runtime.evaluate(await samples("t10k"));
    return `${median(times).toFixed(2)} ms a step, and ${(100 * accuracy).toFixed(1)}% of the test set after ${steps} steps`;
  },

  async tensorflow() {
    const folder = "node_modules/@tensorflow/tfjs";
    importScripts(`${folder}/dist/tf.min.js`, `${folder}-backend-wasm/dist/tf-backend-wasm.min.js`);
    tf.wasm.setWasmPaths(`${folder}-backend-wasm/dist/`);
    await tf.setBackend("wasm");
    const block = (filters, more) => [
      tf.layers.conv2d({ filters, kernelSize: 3, padding: "same", activation: "relu", ...more }),
      tf.layers.maxPooling2d({ poolSize: 2 }),
    ];
    const layers = [...block(16, { inputShape: [28, 28, 1] }), ...block(32), tf.layers.flatten(), tf.layers.dense({ units: 10 })];
    const model = tf.sequential({ layers });
    model.compile({ optimizer: tf.train.adam(0.003), loss: tf.losses.softmaxCrossEntropy });
    const { image, target } = await samples("train");
    const x = tf.tensor(Float32Array.from(image.data.subarray(0, 32 * 784), (value) => value / 255), [32, 28, 28, 1]);
    const y = tf.oneHot(Int32Array.from(target.data.subarray(0, 32)), 10);
    const times = [];
    while (times.length < 50) {
      const start = performance.now();
      await model.trainOnBatch(x, y);
      times.push(performance.now() - start);
    }
    return `${median(times).toFixed(2)} ms a step`;
  },
};

onmessage = async ({ data }) => postMessage(`${data.work}: ${await works[data.work](data.steps).catch((error) => `it failed: ${error}`)}`);
