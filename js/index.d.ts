export type Elements =
  | Int8Array | Int16Array | Int32Array | BigInt64Array
  | Uint8Array | Uint8ClampedArray | Uint16Array | Uint32Array | BigUint64Array
  | Float32Array | Float64Array;

/** A dense row-major array. Its elements are converted to the type that the model needs. */
export interface Tensor {
  data: Elements;
  shape: number[];
}
export type Tensors = Record<string, Tensor>;

/** In a shape, -1 stands for the number of samples. */
export interface Port {
  name: string;
  dtype: string;
  shape: number[];
}

export interface Description {
  /** What a step needs: the model's inputs and the targets. */
  inputs: Port[];
  outputs: Port[];
  weights: Port[];
  batch_sizes: number[];
  /** In bytes: all that it needs, and the part of that which is tensors. */
  memory: number;
  tensor_memory: number;
  /** What the model remembers of its data, such as `classes` and `features`. */
  data: Record<string, unknown>;
}

export interface Progress {
  /** Counting from 1. */
  step: number;
  loss: number;
  learningRate: number;
  seconds: number;
  skipped: boolean;
}

/** Every method works on the calling thread, and throws an Error that says what was wrong. */
export interface Runtime {
  readonly description: Description;
  /** That are done. */
  readonly steps: number;
  /** One update, from a batch of one of the compiled sizes. */
  step(batch: Tensors): Progress;
  /** So many more updates from all these samples. It stops early if `onStep` returns false. */
  train(data: Tensors, steps: number, onStep?: (progress: Progress) => boolean | void): void;
  evaluate(data: Tensors): { loss: number; accuracy?: number };
  predict(inputs: Tensors): Tensors;
  /** Copies of those that training changes. */
  weights(): Tensors;
  setWeights(weights: Tensors): void;
  /** The bytes of a file that `gradloom export` reads. */
  saveCheckpoint(): Uint8Array;
  loadCheckpoint(bytes: Uint8Array | ArrayBuffer): void;
  /** Gives its memory back for other runtimes to use. */
  free(): void;
}

/** Loads the bytes of a file that `gradloom compile` wrote. */
export function load(step: Uint8Array | ArrayBuffer): Promise<Runtime>;
