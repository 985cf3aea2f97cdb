// Holds the loader of `table` to its word. The file "name" has its input's name.

import assert from "node:assert/strict";
import fs from "node:fs";
import { BAD_ARGUMENT, BAD_DATA, BAD_WEIGHTS, Model, NO_MEMORY } from "./table.mjs";

const name = fs.readFileSync("name", "utf8");
const model = await Model.load();
const rows = (value) => model.run({ [name]: value })[name + "2"];
const indices = (...values) => BigInt64Array.from(values, BigInt);

assert.deepEqual(model.inputs, [{ name, type: "int64", shape: [null], scale: 0, zeroPoint: 0 }]);
const first = rows(indices(2, 0));
assert.deepEqual(rows(indices()).shape, [0, 2]);
assert.equal(rows(new BigInt64Array(1e6).fill(1n)).data.at(-1), 6); // The memory grows.
assert.deepEqual(first, { data: Float32Array.of(8, 10, 0, 2), shape: [2, 2] });

for (const [value, status, message] of [
  [indices(3), BAD_DATA, /Gather/],
  [[0], BAD_ARGUMENT, /must be a BigInt64Array/],
  [new Int32Array(2), BAD_ARGUMENT, /must be a BigInt64Array/],
  [{ data: indices(0), shape: [2] }, BAD_ARGUMENT, /has 1 elements/],
  [{ data: indices(0), shape: [1, 1] }, BAD_ARGUMENT, /has 2 axes/],
  [{ data: indices(0), shape: [-1, -1] }, BAD_ARGUMENT, /no array of sizes/],
  [new BigInt64Array(2 ** 27), NO_MEMORY, /can't be had/],
]) {
  assert.throws(() => rows(value), { status, message });
  assert.deepEqual(rows(indices(1)).data, Float32Array.of(4, 6));
}
assert.throws(() => model.run({}), /run takes/);

const weights = fs.readFileSync("table.weights");
weights[weights.length >> 1] ^= 1;
await assert.rejects(Model.load({ weights }), { status: BAD_WEIGHTS, message: /damaged/ });
await assert.rejects(Model.load({ weights: "none" }), { status: BAD_WEIGHTS, message: /be read/ });
await assert.rejects(Model.load({ wasm: weights }), /module is damaged/);
await assert.rejects(Model.load({ target: "relaxed_simd" }), /no target/);
