// gradloom/runtime.h for JavaScript, as index.d.ts describes it. It follows Emscripten's script, which defines `createCore`.
var gradloom = (() => {
  "use strict";

  // By the numbers of gradloom/c_types.h. JavaScript has no array of 16-bit floats everywhere, so those come as f32.
  const TYPES = [
    ["bool", null], ["i8", Int8Array], ["i16", Int16Array], ["i32", Int32Array], ["i64", BigInt64Array],
    ["u8", Uint8Array], ["u16", Uint16Array], ["u32", Uint32Array], ["u64", BigUint64Array],
    ["f16", null], ["bf16", null], ["f32", Float32Array], ["f64", Float64Array],
  ];
  const CANCELLED = 3;
  const ARRAY_BYTES = 20; // of a gradloom_array
  const PROGRESS_BYTES = 40;
  const CHECKPOINT = "/tmp/checkpoint";

  /** @type {Promise<any> | undefined} */
  let starting;

  /** @param {string} dtype */
  const classFor = (dtype) => TYPES.find(([name]) => name === dtype)?.[1] ?? (dtype === "bool" ? Uint8Array : Float32Array);
  /** @param {number[]} shape */
  const sizeOf = (shape) => shape.reduce((size, length) => size * length, 1);
  /** @param {ArrayBufferView | ArrayBuffer} data */
  const bytesOf = (data) =>
    ArrayBuffer.isView(data) ? new Uint8Array(data.buffer, data.byteOffset, data.byteLength) : new Uint8Array(data);

  /** What one call puts in the module's memory. That may move as it grows, so no view of it is kept. */
  class Call {
    /** @param {any} core */
    constructor(core) {
      this.core = core;
      /** @type {number[]} */
      this.addresses = [];
    }

    /** @template T @param {any} core @param {(call: Call) => T} work @returns {T} */
    static make(core, work) {
      const call = new Call(core);
      try {
        return work(call);
      } finally {
        for (const address of call.addresses) core._free(address);
      }
    }

    get view() {
      return new DataView(this.core.HEAPU8.buffer);
    }

    /** @param {number} bytes */
    allocate(bytes) {
      const address = bytes < 2 ** 31 ? this.core._malloc(bytes + 1) >>> 0 : 0;
      if (address === 0) throw new Error(`out of memory: ${bytes} bytes could not be allocated`);
      this.addresses.push(address);
      return address;
    }

    /** @param {ArrayBufferView | ArrayBuffer} data */
    put(data) {
      const address = this.allocate(data.byteLength);
      this.core.HEAPU8.set(bytesOf(data), address);
      return address;
    }

    /** @param {string} text */
    putText(text) {
      return this.put(new TextEncoder().encode(`${text}\0`));
    }

    /** @param {import("./index").Tensors} tensors @returns {[number, number]} their address and their number */
    putArrays(tensors) {
      const entries = Object.entries(tensors);
      const first = this.allocate(entries.length * ARRAY_BYTES);
      entries.forEach(([name, { data, shape }], index) => {
        const kind = Object.prototype.toString.call(data).slice(8, -1).replace("Clamped", "");
        const dtype = TYPES.findIndex(([, type]) => type?.name === kind);
        if (dtype < 0) throw new TypeError(`the data of '${name}' must be a typed array`);
        if (data.length !== sizeOf(shape)) throw new RangeError(`the ${data.length} elements of '${name}' do not fill [${shape}]`);
        const fields = [this.putText(name), dtype, shape.length, this.put(BigInt64Array.from(shape, BigInt)), this.put(data)];
        fields.forEach((field, i) => this.view.setUint32(first + index * ARRAY_BYTES + 4 * i, field, true));
      });
      return [first, entries.length];
    }

    /** Copies the elements that a gradloom_array points to. @param {number} array @param {ArrayBufferView} data */
    fetch(array, data) {
      const address = this.view.getUint32(array + 16, true);
      bytesOf(data).set(this.core.HEAPU8.subarray(address, address + data.byteLength));
    }

    /** @param {number} address @returns {import("./index").Progress} */
    progressAt(address) {
      const [loss, learningRate, seconds] = [8, 16, 24].map((offset) => this.view.getFloat64(address + offset, true));
      return { step: Number(this.view.getBigInt64(address, true)), loss, learningRate, seconds, skipped: this.view.getUint8(address + 32) !== 0 };
    }

    /** @param {number} status */
    check(status) {
      if (status !== 0) throw new Error(this.core.UTF8ToString(this.core._gradloom_runtime_message() >>> 0));
    }
  }

  class Runtime {
    #core;
    #handle;
    #calls = 0; // in hand

    /** @param {any} core @param {number} handle */
    constructor(core, handle) {
      this.#core = core;
      this.#handle = handle;
      /** @type {import("./index").Description} */
      this.description = JSON.parse(core.UTF8ToString(core._gradloom_runtime_description(handle) >>> 0));
    }

    /** @template T @param {(call: Call, core: any, handle: number) => T} work @returns {T} */
    #use(work) {
      if (this.#handle === 0) throw new Error("the runtime has been freed");
      ++this.#calls;
      try {
        return Call.make(this.#core, (call) => work(call, this.#core, this.#handle));
      } finally {
        --this.#calls;
      }
    }

    get steps() {
      return this.#use((_, core, handle) => Number(core._gradloom_runtime_steps(handle)));
    }

    /** @param {import("./index").Tensors} batch */
    step(batch) {
      return this.#use((call, core, handle) => {
        const progress = call.allocate(PROGRESS_BYTES);
        call.check(core._gradloom_runtime_step(handle, ...call.putArrays(batch), progress));
        return call.progressAt(progress);
      });
    }

    /** @param {import("./index").Tensors} data @param {number} steps @param {(progress: import("./index").Progress) => unknown} [onStep] */
    train(data, steps, onStep) {
      this.#use((call, core, handle) => {
        const last = this.steps + steps;
        /** @type {unknown[]} */
        const thrown = [];
        // An exception must not pass through the library.
        const callback = core.addFunction((/** @type {number} */ address) => {
          const progress = call.progressAt(address >>> 0);
          try {
            if (onStep?.(progress) !== false) return;
          } catch (error) {
            thrown.push(error);
          }
          if (progress.step < last) core._gradloom_runtime_cancel(handle);
        }, "vii");
        try {
          const status = core._gradloom_runtime_train(handle, ...call.putArrays(data), BigInt(steps), callback, 0);
          if (thrown.length > 0) throw thrown[0];
          if (status !== CANCELLED) call.check(status);
        } finally {
          core.removeFunction(callback);
        }
      });
    }

    /** @param {import("./index").Tensors} data */
    evaluate(data) {
      return this.#use((call, core, handle) => {
        const results = call.allocate(16);
        call.check(core._gradloom_runtime_evaluate(handle, ...call.putArrays(data), results, results + 8));
        const [loss, accuracy] = [0, 8].map((offset) => call.view.getFloat64(results + offset, true));
        return Number.isNaN(accuracy) ? { loss } : { loss, accuracy };
      });
    }

    /** @param {import("./index").Tensors} inputs */
    predict(inputs) {
      const counted = this.description.inputs.find(({ name, shape }) => name in inputs && shape.includes(-1));
      const samples = counted ? (inputs[counted.name].shape[counted.shape.indexOf(-1)] ?? 1) : 1;
      /** @type {import("./index").Tensors} */
      const outputs = Object.fromEntries(this.description.outputs.map((port) => {
        const shape = port.shape.map((length) => (length < 0 ? samples : length));
        return [port.name, { data: new (classFor(port.dtype))(sizeOf(shape)), shape }];
      }));
      return this.#use((call, core, handle) => {
        const [first, count] = call.putArrays(outputs);
        call.check(core._gradloom_runtime_predict(handle, ...call.putArrays(inputs), first, count));
        Object.values(outputs).forEach(({ data }, index) => call.fetch(first + index * ARRAY_BYTES, data));
        return outputs;
      });
    }

    weights() {
      return this.#use((call, core, handle) => {
        const array = call.allocate(ARRAY_BYTES);
        return Object.fromEntries(this.description.weights.map(({ name, dtype, shape }, index) => {
          const data = new (classFor(dtype))(sizeOf(shape));
          call.check(core._gradloom_runtime_weight(handle, index, array));
          call.fetch(array, data);
          return [name, { data, shape: [...shape] }];
        }));
      });
    }

    /** @param {import("./index").Tensors} weights */
    setWeights(weights) {
      this.#use((call, core, handle) => call.check(core._gradloom_runtime_set_weights(handle, ...call.putArrays(weights))));
    }

    /** @returns {Uint8Array} */
    saveCheckpoint() {
      return this.#use((call, core, handle) => {
        call.check(core._gradloom_runtime_save_checkpoint(handle, call.putText(CHECKPOINT)));
        const bytes = core.FS.readFile(CHECKPOINT);
        core.FS.unlink(CHECKPOINT);
        return bytes;
      });
    }

    /** @param {Uint8Array | ArrayBuffer} bytes */
    loadCheckpoint(bytes) {
      this.#use((call, core, handle) => {
        core.FS.writeFile(CHECKPOINT, bytesOf(bytes));
        const status = core._gradloom_runtime_load_checkpoint(handle, call.putText(CHECKPOINT));
        core.FS.unlink(CHECKPOINT);
        call.check(status);
      });
    }

    free() {
      if (this.#calls > 0) throw new Error("the runtime is in use by the call that this one is inside");
      this.#core._gradloom_runtime_free(this.#handle);
      this.#handle = 0;
    }
  }

  /** @param {Uint8Array | ArrayBuffer} step @returns {Promise<import("./index").Runtime>} */
  async function load(step) {
    // @ts-expect-error Emscripten's script defines it.
    const core = await (starting ??= createCore());
    return Call.make(core, (call) => {
      const handle = call.allocate(4);
      call.check(core._gradloom_runtime_load_bytes(call.put(step), step.byteLength, 1, handle));
      return new Runtime(core, call.view.getUint32(handle, true));
    });
  }

  return { load };
})();

if (typeof module === "object") {
  const { load } = gradloom;
  module.exports = { load };
}
