// Uses each kind of request once, through E2B's SDK for JavaScript.
import assert from "node:assert/strict";
import { createRequire } from "node:module";

const { Sandbox, CommandExitError } = createRequire(`${process.argv[2]}/`)("e2b");

let sandbox = await Sandbox.create({ metadata: { "written in": "javascript" }, envs: { A: "1" } });
await sandbox.files.write("d/a", "é");
assert.equal((await sandbox.commands.run("cat d/a; echo $A")).stdout, "é1\n");
await assert.rejects(sandbox.commands.run("exit 3"), CommandExitError);
assert.deepEqual((await sandbox.files.list("d")).map((file) => [file.name, file.size]), [["a", 2]]);
assert.equal(await (await fetch(await sandbox.downloadUrl("d/a"))).text(), "é");

const cat = await sandbox.commands.run("read line; echo $line", { background: true, stdin: true });
await sandbox.commands.sendStdin(cat.pid, "typed\n");
assert.equal((await cat.wait()).stdout, "typed\n");

let heard;
const change = new Promise((resolve) => (heard = resolve));
const watch = await sandbox.files.watchDir("d", heard);
await sandbox.files.write("d/b", "");
assert.equal((await change).name, "b");
await watch.stop();

let shown = "";
const onData = (data) => (shown += Buffer.from(data));
const terminal = await sandbox.pty.create({ cols: 99, rows: 24, onData });
await sandbox.pty.sendInput(terminal.pid, Buffer.from("echo width $COLUMNS; exit\n"));
await terminal.wait();
assert.match(shown, /width 99/);

await sandbox.pause();
const query = { metadata: { "written in": "javascript" }, state: ["paused"] };
assert.equal((await Sandbox.list({ query }).nextItems())[0].sandboxId, sandbox.sandboxId);
sandbox = await Sandbox.connect(sandbox.sandboxId);
const copy = await Sandbox.create((await sandbox.createSnapshot()).snapshotId);
await sandbox.kill();
assert.deepEqual([await sandbox.isRunning(), await copy.files.read("d/a")], [false, "é"]);
console.log("all done");
