// The half of race_wasm.py that runs in Node: `node race_wasm.mjs PEERS SECONDS FOLDER...`.
//
// A folder holds an export, the model's own file, and its inputs. Each contender's results are
// written beside them, and one line of JSON has the median times.

import fs from "node:fs";
import { createRequire } from "node:module";
import path from "node:path";
import { pathToFileURL } from "node:url";

const [peers, seconds, ...folders] = process.argv.slice(2);
const requirePeer = createRequire(path.resolve(peers, "any.js"));
const HOLDERS = { float32: Float32Array, uint8: Uint8Array, int8: Int8Array, int32: Int32Array };
const TURN_MS = 10;

async function lanewise(folder, inputs) {
  const { Model } = await import(pathToFileURL(path.join(folder, "model.mjs")));
  const model = await Model.load();
  const feeds = Object.fromEntries(inputs.map((x) => [x.name, x]));
  return () => Object.values(model.run(feeds)).map((x) => x.data);
}

let liteRtLoaded;
async function litert(folder, inputs) {
  const home = path.resolve(peers, "node_modules/@litertjs/core");
  const core = await import(pathToFileURL(path.join(home, "dist/index.js")));
  // It is made for browsers, and loads its engine as a worker would.
  Object.assign(globalThis, { self: globalThis, navigator: globalThis.navigator ?? {} });
  navigator.gpu = { requestAdapter: () => null };
  console.warn = () => {};
  globalThis.Module ??= { print() {}, printErr() {} };
  globalThis.importScripts = (file) => {
    const define = new Function("require", "__dirname", `${fs.readFileSync(file)}; return ModuleFactory`);
    globalThis.ModuleFactory = define(requirePeer, path.dirname(file));
  };
  await (liteRtLoaded ??= core.loadLiteRt(path.join(home, "wasm")));
  const file = new Uint8Array(fs.readFileSync(path.join(folder, "original")));
  const model = await core.loadAndCompile(file, { accelerator: "wasm" });
  return async () => {
    const given = inputs.map((x) => new core.Tensor(x.data, x.shape));
    const results = await model.run(given);
    const arrays = results.map((x) => x.toTypedArray());
    for (const tensor of [...given, ...results]) tensor.delete();
    return arrays;
  };
}

async function onnxruntime(folder, inputs) {
  const ort = requirePeer("onnxruntime-web");
  ort.env.wasm.numThreads = 1;
  const file = fs.readFileSync(path.join(folder, "original"));
  const session = await ort.InferenceSession.create(file, { logSeverityLevel: 4 });
  const tensors = inputs.map((x) => [x.name, new ort.Tensor(x.type, x.data, x.shape)]);
  const feeds = Object.fromEntries(tensors);
  return async () => Object.values(await session.run(feeds)).map((x) => x.data);
}

/** Milliseconds for a call, over as many as fill `duration`. */
async function timed(call, duration) {
  const start = performance.now();
  let calls = 0;
  do await call();
  while (++calls && performance.now() - start < duration);
  return (performance.now() - start) / calls;
}

for (const folder of folders) {
  const { format, inputs } = JSON.parse(fs.readFileSync(path.join(folder, "race.json")));
  inputs.forEach((x, at) => {
    x.data = new HOLDERS[x.type](new Uint8Array(fs.readFileSync(path.join(folder, `${at}.in`))).buffer);
  });
  const [calls, report] = [new Map(), {}];
  for (const start of [lanewise, format === "onnx" ? onnxruntime : litert]) {
    try {
      const call = await start(folder, inputs);
      (await call()).forEach((x, at) => fs.writeFileSync(path.join(folder, `${start.name}.${at}`), x));
      calls.set(start.name, [call, []]);
    } catch (error) {
      if (start === lanewise) throw error;
      report[start.name] = String(error);
    }
  }
  const end = performance.now() + 1000 * seconds;
  for (let turn = 0; turn < 5 || performance.now() < end; turn++) {
    for (const [call, times] of calls.values()) times.push(await timed(call, TURN_MS));
  }
  for (const [name, [, times]] of calls) report[name] = times.sort((a, b) => a - b)[times.length >> 1];
  console.log(JSON.stringify(report));
}
