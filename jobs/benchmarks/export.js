// The Node.js side of export.py: node export.js MODEL N_TIMED, with columns as JSON on stdin.
const fs = require("node:fs");
const ort = require("onnxruntime-node");

const ARRAYS = {
  string: (cells) => cells,
  float64: (cells) => Float64Array.from(cells, Number),
  int64: (cells) => BigInt64Array.from(cells, BigInt),
};

async function main(file, nTimed) {
  const columns = Object.entries(JSON.parse(fs.readFileSync(0, "utf8")));
  const nRows = columns[0][1].cells.length;
  const feeds = (start, end) =>
    Object.fromEntries(
      columns.map(([name, { type, cells }]) => [
        name,
        new ort.Tensor(type, ARRAYS[type](cells.slice(start, end))),
      ]),
    );
  const session = await ort.InferenceSession.create(file, { intraOpNumThreads: 1 });
  const outputs = {};
  for (const [name, tensor] of Object.entries(await session.run(feeds(0, nRows)))) {
    outputs[name] = Array.from(tensor.data, Number);
  }
  const times = [];
  for (let step = 0; step < nTimed; step++) {
    const row = feeds(step % nRows, (step % nRows) + 1);
    const start = performance.now();
    await session.run(row);
    times.push(performance.now() - start);
  }
  console.log(JSON.stringify({ outputs, times }));
}

main(process.argv[2], Number(process.argv[3]));
