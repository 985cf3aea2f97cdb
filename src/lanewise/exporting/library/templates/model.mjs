// Made by lanewise export. Runs the WebAssembly module beside this file, in Node or a browser.
//
//   import { Model } from "./@name@.mjs";
//   const model = await Model.load();
//   const outputs = model.run({ name: { data: new Float32Array(6), shape: [2, 3] } });

/** By `model_type`: its name, the array that holds it, and how many of its elements make one. */
const TYPES = [
  ["bool", Uint8Array], ["int8", Int8Array], ["uint8", Uint8Array], ["int16", Int16Array],
  ["uint16", Uint16Array], ["int32", Int32Array], ["uint32", Uint32Array],
  ["int64", BigInt64Array], ["uint64", BigUint64Array], ["float16", Uint16Array],
  ["float32", Float32Array], ["float64", Float64Array], ["complex64", Float32Array, 2],
  ["complex128", Float64Array, 2],
];
export const [OK, BAD_ARGUMENT, BAD_DATA, BAD_WEIGHTS, UNSUPPORTED_CPU, NO_MEMORY] = Array(6).keys();
const PAGE = 1 << 16;

/** A call has failed. `status` is one of this module's constants. */
export class ModelError extends Error {
  constructor(message, status = BAD_ARGUMENT) {
    super(message);
    this.name = "ModelError";
    this.status = status;
  }
}

export class Model {
  /** Each has a `name`, `type`, `shape` with null for an open size, `scale` and `zeroPoint`. */
  inputs;
  outputs;
  /** "relaxed_simd" where the engine has it, and otherwise "simd128". */
  target;
  #library;
  #handle;
  #view;
  /** Where the memory begins that each resize lays out anew. */
  #free;
  #layout;

  /** `wasm` and `weights` are each a URL, a path in Node, or the file's bytes. */
  static async load({
    wasm = new URL("@name@.wasm", import.meta.url),
    weights = new URL("@name@.weights", import.meta.url),
    target,
  } = {}) {
    const [module, bytes] = await Promise.all([compile(wasm, target), read(weights, BAD_WEIGHTS)]);
    const model = new Model((await WebAssembly.instantiate(module)).exports, bytes);
    if (target && target !== model.target) throw new ModelError(`there is no target ${target} here`);
    return model;
  }

  constructor(library, weights) {
    this.#library = library;
    const [place, options] = [library.allocate(weights.length), library.allocate(24)];
    if (!place || !options) throw new ModelError("the weights don't fit the memory", NO_MEMORY);
    new Uint8Array(library.memory.buffer).set(weights, place);
    this.#write(options, [1, 0, place, weights.length, 1]);
    const status = library.model_create(options + 20, 0, options);
    this.#free = library.allocate(0);
    this.#view = new DataView(library.memory.buffer);
    this.#handle = this.#word(options + 20);
    this.#check(status);
    this.target = this.#text(library.model_target(this.#handle));
    this.inputs = this.#tensors(library.model_input);
    this.outputs = this.#tensors(library.model_output);
  }

  /**
   * Takes `{ data, shape }` by each input's name, and gives the same by each output's. A typed array
   * alone will do for an input with at most one open size.
   */
  run(inputs) {
    const names = this.inputs.map((x) => x.name);
    const given = Object.keys(inputs ?? {});
    if (given.length !== names.length || !given.every((x) => names.includes(x))) {
      throw new ModelError(`run takes ${JSON.stringify(names)}, but got ${JSON.stringify(given)}`);
    }
    const arrays = this.inputs.map((input) => checked(inputs[input.name], input));
    const shapes = arrays.map((x) => x.shape);
    const key = shapes.join(";");
    if (key !== this.#layout?.key) this.#resize(shapes, key);
    const { sources, destinations, places } = this.#layout;
    arrays.forEach(({ data }, at) => places[at].data.set(data));
    this.#check(this.#library.model_run(this.#handle, sources, destinations));
    return Object.fromEntries(
      this.outputs.map(({ name }, at) => {
        const { data, shape } = places[arrays.length + at];
        return [name, { data: data.slice(), shape: [...shape] }];
      }),
    );
  }

  /** Puts what the model keeps between runs back to its first values. */
  reset() {
    this.#check(this.#library.model_reset(this.#handle));
  }

  #resize(shapes, key) {
    const [library, handle] = [this.#library, this.#handle];
    let top = this.#free;
    const take = (bytes) => {
      const start = top;
      top += Math.ceil(bytes / 64) * 64;
      this.#reach(top);
      return start;
    };
    this.#layout = undefined;
    const records = shapes.flatMap((shape) => {
      const sizes = take(8 * shape.length);
      shape.forEach((size, axis) => this.#view.setBigInt64(sizes + 8 * axis, BigInt(size), true));
      return [shape.length, sizes];
    });
    this.#check(library.model_resize(handle, this.#write(take(4 * records.length), records)));

    const workspace = library.model_workspace_bytes(handle);
    this.#check(library.model_set_workspace(handle, take(workspace), workspace));
    const tensors = [...this.#tensors(library.model_input), ...this.#tensors(library.model_output)];
    const spans = tensors.map((x) => [take(bytesOf(x)), bytesOf(x)]);
    const sources = this.#write(take(8 * spans.length), spans.flat());
    const places = tensors.map(({ type, shape }, at) => {
      const [[start, bytes], [, Holder]] = [spans[at], typeOf(type)];
      const data = new Holder(library.memory.buffer, start, bytes / Holder.BYTES_PER_ELEMENT);
      return { data, shape };
    });
    this.#layout = { key, sources, destinations: sources + 8 * shapes.length, places };
  }

  #reach(end) {
    const { memory } = this.#library;
    try {
      if (end >= 2 ** 31) throw new RangeError();
      if (end > this.#view.byteLength) memory.grow(Math.ceil((end - this.#view.byteLength) / PAGE));
    } catch {
      throw new ModelError(`${end} bytes of memory are needed, and can't be had`, NO_MEMORY);
    }
    this.#view = new DataView(memory.buffer);
  }

  /** Reads each `model_tensor` that a function of the library gives. */
  #tensors(get) {
    const found = [];
    for (let at; (at = get(this.#handle, found.length)); ) {
      const [name, nameBytes, rank, sizes, , type] = [0, 4, 8, 12, 16, 20].map((x) => this.#word(at + x));
      const shape = Array.from(new BigInt64Array(this.#view.buffer, sizes, rank), Number);
      found.push({
        name: this.#text(name, nameBytes),
        type: TYPES[type][0],
        shape: shape.map((size) => (size < 0 ? null : size)),
        scale: this.#view.getFloat32(at + 24, true),
        zeroPoint: this.#view.getInt32(at + 28, true),
      });
    }
    return found;
  }

  #word(at) {
    return this.#view.getUint32(at, true);
  }

  #write(at, words) {
    new Uint32Array(this.#library.memory.buffer, at).set(words);
    return at;
  }

  #text(at, length) {
    const bytes = new Uint8Array(this.#view.buffer, at);
    const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
    return decoder.decode(bytes.subarray(0, length ?? bytes.indexOf(0)));
  }

  #check(status) {
    if (status === OK) return;
    throw new ModelError(this.#text(this.#library.model_message(this.#handle)), status);
  }
}

const typeOf = (name) => TYPES.find(([own]) => own === name);
const product = (sizes) => sizes.reduce((total, size) => total * size, 1);

function bytesOf({ type, shape }) {
  const [, Holder, parts = 1] = typeOf(type);
  return product(shape) * parts * Holder.BYTES_PER_ELEMENT;
}

/** An input's data and shape, which agree. The library holds the shape to the model's. */
function checked(value, input) {
  const [, Holder, parts = 1] = typeOf(input.type);
  const refuse = (why) => new ModelError(`input ${JSON.stringify(input.name)} ${why}`);
  let { data, shape } = ArrayBuffer.isView(value) ? { data: value } : (value ?? {});
  const kind = data?.[Symbol.toStringTag]?.replace("Clamped", "");
  if (kind !== Holder.name) throw refuse(`is ${input.type}, so its data must be a ${Holder.name}`);
  const count = data.length / parts;
  if (!shape) {
    const known = input.shape.filter((size) => size !== null);
    if (known.length < input.shape.length - 1) throw refuse("has open sizes: give its shape");
    shape = input.shape.map((size) => size ?? Math.floor(count / product(known) || 0));
  }
  if (!Array.isArray(shape) || !shape.every((size) => Number.isSafeInteger(size) && size >= 0)) {
    throw refuse(`has shape ${shape}, which is no array of sizes`);
  }
  if (product(shape) !== count) throw refuse(`has ${count} elements, but its shape is [${shape}]`);
  return { data, shape };
}

/** An engine refuses a whole module for one instruction, so the relaxed one is a section of it. */
async function compile(source, target) {
  const bytes = await read(source, BAD_ARGUMENT);
  const plain = await WebAssembly.compile(bytes).catch((error) => {
    const why = `the module is damaged, or this engine lacks its instructions: ${error.message}`;
    throw new ModelError(why, UNSUPPORTED_CPU);
  });
  const [relaxed] = WebAssembly.Module.customSections(plain, "relaxed_simd");
  if (!relaxed || target === "simd128") return plain;
  return WebAssembly.compile(relaxed).catch(() => plain);
}

async function read(source, status) {
  if (source instanceof ArrayBuffer) return new Uint8Array(source);
  if (source instanceof Uint8Array) return source;
  try {
    if (globalThis.process?.versions?.node && !/^https?:/.test(source)) {
      return await (await import(/* webpackIgnore: true */ "node:fs/promises")).readFile(source);
    }
    const response = await fetch(source);
    if (!response.ok) throw new Error(`status ${response.status}`);
    return new Uint8Array(await response.arrayBuffer());
  } catch (error) {
    throw new ModelError(`${source} can't be read: ${error.message}`, status);
  }
}
