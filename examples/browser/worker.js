// Trains away from the page's thread. build.py puts the runtime's script before this one, which defines `gradloom`.
(() => {
  "use strict";

  const SIDE = 28;
  const MOST_SHIFT = 3;
  const STEPS_AFTER_EACH_DRAWING = 60;

  /** @type {import("../../js").Runtime} */
  let runtime;
  /** @type {Map<number, Uint8ClampedArray[]>} */
  const drawings = new Map();
  let stepsLeft = 0;

  /** @template T @param {T[]} items */
  const anyOf = (items) => items[Math.floor(Math.random() * items.length)];
  const shift = () => Math.round((2 * Math.random() - 1) * MOST_SHIFT);

  // The classes are drawn evenly, and each drawing is moved a little, so that a few of them go far.
  function makeBatch() {
    const [size] = runtime.description.batch_sizes;
    const image = new Uint8Array(size * SIDE * SIDE);
    const target = Int32Array.from({ length: size }, () => anyOf([...drawings.keys()]));
    target.forEach((label, sample) => {
      const [down, right] = [shift(), shift()];
      anyOf(drawings.get(label) ?? []).forEach((value, index) => {
        const [row, column] = [Math.floor(index / SIDE) + down, (index % SIDE) + right];
        if (Math.min(row, column) >= 0 && Math.max(row, column) < SIDE) image[(sample * SIDE + row) * SIDE + column] = value;
      });
    });
    return { image: { data: image, shape: [size, 1, SIDE, SIDE] }, target: { data: target, shape: [size] } };
  }

  // One step at a time, so that messages get through.
  function train() {
    postMessage({ type: "progress", ...runtime.step(makeBatch()) });
    if (--stepsLeft > 0) setTimeout(train);
  }

  /** @type {Record<string, (message: any) => void | Promise<void>>} */
  const handlers = {
    async load({ step }) {
      // @ts-expect-error The script before this one defines it.
      runtime = await gradloom.load(step);
      postMessage({ type: "status", text: "Ready for drawings." });
    },
    add({ pixels, label }) {
      drawings.set(label, [...(drawings.get(label) ?? []), pixels]);
      if (drawings.size < 2) return;
      if (stepsLeft === 0) setTimeout(train);
      stepsLeft = STEPS_AFTER_EACH_DRAWING;
    },
    guess({ pixels }) {
      if (runtime.steps === 0) return;
      const { scores } = runtime.predict({ image: { data: pixels, shape: [1, 1, SIDE, SIDE] } });
      const known = Array.from(/** @type {Float32Array} */ (scores.data), (score, label) => (drawings.has(label) ? score : -Infinity));
      const powers = known.map((score) => Math.exp(score - Math.max(...known)));
      postMessage({ type: "guess", shares: powers.map((power) => power / powers.reduce((a, b) => a + b)) });
    },
    save: () => postMessage({ type: "checkpoint", bytes: runtime.saveCheckpoint() }),
  };

  let handled = Promise.resolve();
  onmessage = ({ data }) => {
    handled = handled.then(() => handlers[data.type](data)).catch((error) => postMessage({ type: "status", text: `${error}` }));
  };
})();
