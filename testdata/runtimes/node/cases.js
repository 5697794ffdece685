// Event loops that are busy, blocked or at rest. Before one blocks, it prints "ready" and its own stack.
const fs = require("fs"), http = require("http"), { execFileSync } = require("child_process");
const { Worker } = require("worker_threads");

function ready() {
  Error.prepareStackTrace = (_, sites) => sites.slice(1).filter((s) => s.getFileName() === __filename && !s.isAsync());
  fs.writeSync(1, `ready ${new Error().stack.map((s) => s.getLineNumber()).join(" ")}\n`);
}
// This one leaves V8 without its list of a script's lines.
const begin = () => fs.writeSync(1, "ready\n");

function step(n) {
  return (Math.imul(n, 31) + 7) | 1;
}
function search(n) {
  for (let round = 0; n !== 0; round = (round + 1) | 0) {
    n = step(n);
    if (round === 5e6) begin();
  }
}
function validate(text) { ready(); return /^(a+)+$/.test(text); }
function convert() { ready(); execFileSync("cat", { stdio: ["inherit", "pipe", "pipe"] }); }
function pause(cell, round, password) {
  if (round === 0) ready(); Atomics.wait(cell, 0, rounds - round);
  return password.length;
}
function middle(cell, round) {
  return pause(cell, round, ["heap", "secret"].join("-") + "constant-secret") + 1;
}
class Exporter {
  flush(cell, round) {
    return middle(cell, round) + 1;
  }
}
const cell = new Int32Array(new SharedArrayBuffer(4));
let rounds = 0;

const cases = {
  busy() { search(1); },
  regexp() { validate("a".repeat(60) + "b"); },
  child() { convert(); },
  atomics() { new Exporter().flush(cell, 0); },
  warm() {
    const exporter = new Exporter();
    rounds = 200000;
    for (let n = 0; n <= rounds; n++) exporter.flush(cell, n);
  },
  server() {
    const worker = new Worker("require('worker_threads').parentPort.postMessage(1);" +
      "Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)", { eval: true });
    worker.on("message", () => http.createServer((_, response) => response.end()).listen(0, "127.0.0.1", begin));
  },
  loaded() {
    const server = http.createServer((_, response) => response.end("x".repeat(5000))).listen(0, "127.0.0.1", () => {
      setInterval(() => http.get({ host: "127.0.0.1", port: server.address().port }, (r) => r.resume()), 5);
      begin();
    });
  },
};
setImmediate(cases[process.argv[2]]);
