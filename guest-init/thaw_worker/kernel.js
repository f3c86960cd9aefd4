// Runs JavaScript cells for kernels.py. Its two arguments are the descriptors of the pipes.
(() => {
  const fs = require("fs");
  const net = require("net");
  const readline = require("readline");
  const util = require("util");
  const vm = require("vm");
  const session = new (require("inspector").Session)();
  const [requests, replies] = process.argv.splice(1).map(Number);
  const IMPORT = /^([ \t]*)import\s+(?:([^'"`;()]+?)\s+from\s*)?(['"][^'"\n]+['"]);?/gm;
  let stopCell = () => {};

  // Only a module may hold `import`, and a cell is a script.
  function importAsRequire(_, indent, names = "", path) {
    const named = names.match(/\{[^}]*\}/)?.[0].replace(/\s+as\s+/g, ": ");
    const whole = names.match(/\*\s*as\s+(\S+)/)?.[1];
    const main = names.match(/^[\w$]+/)?.[0];
    const module = `require(${path})`;
    const statements = [
      `void ${module};`,
      named && `var ${named} = ${module};`,
      whole && `var ${whole} = ${module};`,
      main && `var ${main} = ${module}.default ?? ${module};`,
    ];
    return indent + statements.filter(Boolean).join(" ");
  }

  // The inspector only describes a value, so it is asked to hand the value itself over.
  function fetchValue(remote) {
    const { objectId, value, unserializableValue } = remote;
    let global;
    session.post("Runtime.evaluate", { expression: "globalThis" }, (_, reply) => (global = reply));
    session.post("Runtime.callFunctionOn", {
      objectId: global.result.objectId,
      functionDeclaration: "function (value) { this[Symbol.for('thaw')] = value }",
      arguments: [{ objectId, value, unserializableValue }],
    });
    session.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
    return globalThis[Symbol.for("thaw")];
  }

  // V8's mode for consoles allows `await` at the top level, and declaring a name again.
  function evaluate(code) {
    const expression = code.replace(IMPORT, importAsRequire);
    const options = { expression, replMode: true, awaitPromise: true, objectGroup: "cell" };
    return new Promise((resolve, reject) => {
      const done = (error, reply) => (error ? reject(error) : resolve(reply));
      const begin = () => session.post("Runtime.evaluate", options, done);
      stopCell = () => reject(new Error("interrupted"));
      vm.runInThisContext("(begin) => (globalThis[Symbol.for('thaw')] = begin)")(begin);
      vm.runInThisContext("globalThis[Symbol.for('thaw')]()", { breakOnSigint: true });
    });
  }

  async function run(code) {
    try {
      const reply = await evaluate(code);
      const value = fetchValue(reply.exceptionDetails?.exception ?? reply.result);
      if (reply.exceptionDetails) throw value;
      if (value === undefined) return {};
      return { value: typeof value === "string" ? value : util.inspect(value) };
    } catch (error) {
      const trace = String(error?.stack ?? error).split(/\n\s+at .*node:inspector/)[0];
      return { error: [String(error?.name ?? "Error"), String(error?.message ?? error), trace] };
    }
  }

  async function serve() {
    const input = new net.Socket({ fd: requests, readable: true, writable: false });
    for await (const line of readline.createInterface({ input })) {
      const { cell, code, env } = JSON.parse(line);
      for (const [name, value] of Object.entries(env)) {
        if (value === null) delete process.env[name];
        else process.env[name] = value;
      }
      const outcome = await run(code);
      fs.writeFileSync(replies, JSON.stringify({ cell, ...outcome }) + "\n");
    }
    process.exit();
  }

  // All of a cell's output must be out before its answer.
  for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking?.(true);
  process.on("SIGINT", () => stopCell());
  process.on("uncaughtException", (error) => console.error(error));
  session.connect();
  serve();
})();
