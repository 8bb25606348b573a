// The worker of browser.py.
importScripts("index.js");

const read = async (name) => new Uint8Array(await (await fetch(name)).arrayBuffer());
const median = (values) => values.sort((a, b) => a - b)[values.length >> 1];

async function samples(part) {
  const [images, labels] = [await read(`${part}-images`), await read(`${part}-labels`)];
  return { image: { data: images, shape: [labels.length, 1, 28, 28] }, target: { data: labels, shape: [labels.length] } };
}

async function measure(steps) {
  const runtime = await gradloom.load(await read("step.loom"));
  const times = [];
  runtime.train(await samples("train"), steps, ({ seconds }) => void times.push(1000 * seconds));
  const { accuracy } = runtime.evaluate(await samples("t10k"));
  return `${median(times).toFixed(2)} ms a step, and ${(100 * accuracy).toFixed(1)}% of the test set after ${steps} steps`;
}

onmessage = async ({ data }) => postMessage(await measure(data).catch((error) => `it failed: ${error}`));
