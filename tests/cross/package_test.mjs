// The JavaScript package, on the files that test_targets.py has left in the working folder.
import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";
import { load } from "../../build/cross/wasm/package/index.js";

const { arrays, losses } = JSON.parse(fs.readFileSync("case.json", "utf8"));
const data = {
  x: { data: Float32Array.from(arrays.x.data), shape: arrays.x.shape },
  target: { data: Uint8Array.from(arrays.target.data), shape: arrays.target.shape },
};
const fresh = () => load(fs.readFileSync("step.loom"));

test("it trains as the full library does, across a checkpoint", async () => {
  const [first, second] = [await fresh(), await fresh()];
  const found = [];
  first.train(data, 6, ({ loss, step }) => (found.push(loss), step < 2));
  assert.equal(first.steps, 2);
  second.loadCheckpoint(first.saveCheckpoint());
  first.free();
  second.train(data, 4, ({ loss }) => void found.push(loss));
  losses.forEach((loss, step) => assert.ok(Math.abs(found[step] / loss - 1) < 1e-3, `step ${step}`));
  fs.writeFileSync("checkpoint.safetensors", second.saveCheckpoint());
  assert.throws(() => first.steps, /freed/);
});

test("its predictions follow its weights, and agree with its accuracy", async () => {
  const [trained, other] = [await fresh(), await fresh()];
  trained.train(data, 6);
  other.setWeights(trained.weights());
  const { y } = other.predict({ x: data.x });
  assert.deepEqual(y, trained.predict({ x: data.x }).y);
  const rows = arrays.target.data.map((_, i) => y.data.slice(i * y.shape[1], (i + 1) * y.shape[1]));
  const right = rows.filter((row, i) => row.indexOf(Math.max(...row)) === arrays.target.data[i]);
  assert.equal(trained.evaluate(data).accuracy, right.length / rows.length);
});

test("a mistake is an exception, and the runtime goes on", async () => {
  await assert.rejects(load(new Uint8Array(100)), /saved step/);
  const runtime = await fresh();
  assert.throws(() => runtime.step({ x: data.x }), /no array for 'target'/);
  assert.throws(() => runtime.step({ ...data, x: { data: [1], shape: [1] } }), TypeError);
  assert.throws(() => runtime.step({ ...data, x: { data: data.x.data, shape: [1] } }), RangeError);
  assert.throws(() => runtime.loadCheckpoint(new Uint8Array(9)), /checkpoint/);
  assert.throws(() => runtime.train(data, 3, () => runtime.free()), /in use/);
  runtime.train(data, 1, () => false);
  runtime.train(data, 1);
  assert.equal(runtime.steps, 3);
});
