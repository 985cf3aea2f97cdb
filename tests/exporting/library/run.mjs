// As run.c, for WebAssembly: `node run.mjs WEIGHTS THREADS RUNS TARGET` in an export's folder.

import fs from "node:fs";
import { pathToFileURL } from "node:url";

const [weights, , runs, target] = process.argv.slice(2);
const { Model, ModelError } = await import(pathToFileURL("model.mjs"));
const holderOf = (type) => {
  const name = { bool: "uint8", float16: "uint16" }[type] ?? type;
  const prefix = name.endsWith("int64") ? "Big" : "";
  return globalThis[`${prefix}${name[0].toUpperCase()}${name.slice(1)}Array`];
};

try {
  const model = await Model.load({ weights, target: target === "best" ? undefined : target });
  const file = new Uint8Array(fs.readFileSync("inputs"));
  let at = 0;
  const take = (Holder, count) => new Holder(file.slice(at, (at += count * Holder.BYTES_PER_ELEMENT)).buffer);
  const sizes = (count) => Array.from(take(BigInt64Array, count), Number);
  const shapes = model.inputs.map(() => sizes(sizes(1)[0]));
  const inputs = model.inputs.map(({ name, type }, index) => {
    const shape = shapes[index];
    return [name, { shape, data: take(holderOf(type), shape.reduce((a, b) => a * b, 1)) }];
  });
  let results;
  for (let run = 0; run < runs; run++) results = model.run(Object.fromEntries(inputs));
  const outputs = model.outputs.map(({ name }) => results[name]);
  const header = BigInt64Array.from(outputs.flatMap((x) => [x.shape.length, ...x.shape]), BigInt);
  const parts = [header, ...outputs.map((x) => x.data)];
  fs.writeFileSync("outputs", Buffer.concat(parts.map((x) => Buffer.from(x.buffer))));
  process.stdout.write(model.target);
} catch (error) {
  if (!(error instanceof ModelError)) throw error;
  process.stdout.write(`status ${error.status}: ${error.message}`);
}
