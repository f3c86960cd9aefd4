// One case of tests/host/test_server_sdks.py. usage: node sdks.cjs CASE SANDBOX_ID
const assert = require('node:assert/strict')
const e2b = require('e2b')
const { Sandbox } = require('@e2b/code-interpreter')

for (const name of ['E2B_API_URL', 'E2B_SANDBOX_URL']) {
  assert.match(process.env[name], /^http:\/\/127\.0\.0\.1:\d+$/)
}

globalThis.crypto ??= require('node:crypto').webcrypto // for Node 18

const everyByte = Uint8Array.from({ length: 100_000 }, (_, index) => index)

const cases = {
  async commands(box) {
    const split = String.raw`printf '\342'; sleep 0.1; printf '\202\254'; whoami >&2`
    const result = await box.commands.run(split)
    assert.deepEqual([result.stdout, result.stderr], ['€', 'user\n'])
    await assert.rejects(box.commands.run('exit 3'), { exitCode: 3 })
    await assert.rejects(box.commands.run('sleep 1000', { timeoutMs: 500 }), e2b.TimeoutError)

    const cat = await box.commands.run('cat', { background: true, stdin: true })
    await cat.disconnect()
    assert.ok((await box.commands.list()).some(({ pid }) => pid === cat.pid))
    const joined = await box.commands.connect(cat.pid)
    await box.commands.sendStdin(cat.pid, 'größe')
    await box.commands.closeStdin(cat.pid)
    assert.equal((await joined.wait()).stdout, 'größe')
    assert.equal(await box.commands.kill(cat.pid), false)

    const pieces = []
    const terminal = await box.pty.create({ rows: 24, cols: 80, onData: (b) => pieces.push(b) })
    await box.pty.resize(terminal.pid, { rows: 31, cols: 101 })
    await box.pty.sendInput(terminal.pid, Buffer.from('stty size; exit\n'))
    await terminal.wait()
    assert.match(Buffer.concat(pieces).toString(), /31 101/)
  },

  async files(box) {
    assert.equal(await box.files.makeDir('js'), true)
    let notice
    const change = new Promise((resolve) => (notice = resolve))
    const watch = await box.files.watchDir('js', notice)
    for (const options of [{}, { useOctetStream: true }, { gzip: true }]) {
      await box.files.write('js/bytes', everyByte.buffer, options)
      assert.deepEqual(await box.files.read('js/bytes', { format: 'bytes' }), everyByte)
    }
    const { name, type } = await change
    assert.deepEqual([name, type], ['bytes', e2b.FilesystemEventType.CREATE])
    await watch.stop()

    await box.files.write([
      { path: 'js/empty', data: '' },
      { path: 'js/ü b', data: '€' },
    ])
    assert.equal(await box.files.read('js/empty'), '')
    assert.equal((await box.files.rename('js/ü b', 'js/moved')).size, 3)
    const names = (await box.files.list('js')).map((entry) => entry.name)
    assert.deepEqual(names, ['bytes', 'empty', 'moved'])
    assert.equal(await (await fetch(await box.downloadUrl('js/moved'))).text(), '€')
    const odd = ['back\\slash', 'new\nline%09', 'q"uote', 'two\\\\']
    await box.files.write(odd.map((name) => ({ path: `js/odd/${name}`, data: '' })))
    assert.deepEqual((await box.files.list('js/odd')).map((entry) => entry.name), odd)
    assert.equal((await box.files.getInfo('/dev/fd')).type, e2b.FileType.SYMLINK)
    await box.files.remove('js')
    assert.equal(await box.files.exists('js'), false)
    await assert.rejects(box.files.read('js/moved'), e2b.NotFoundError)
  },

  async code(box) {
    const first = await box.runCode('z = 6; print("€" * 100_000)')
    assert.equal(first.logs.stdout.join(''), '€'.repeat(100_000) + '\n')
    assert.equal((await box.runCode('z * 7')).text, '42')
    const plot = 'import matplotlib.pyplot as plt; plt.figure(figsize=(1, 1)).text(0, 0, "");'
    const { results } = await box.runCode(plot, { timeoutMs: 300_000 })
    const png = Buffer.from(results.find((result) => result.png).png, 'base64')
    assert.equal(png.toString('latin1', 1, 4), 'PNG')

    const context = await box.createCodeContext()
    assert.equal((await box.runCode('z', { context })).error.name, 'NameError')
    await box.restartCodeContext(context)
    await box.removeCodeContext(context)
    assert.deepEqual((await box.listCodeContexts()).map(({ id }) => id), ['default', 'bash-default'])
  },

  async lifecycle() {
    const metadata = { 'a b': 'ü&=' }
    const network = { denyOut: [e2b.ALL_TRAFFIC] }
    const box = await e2b.Sandbox.create({ metadata, network, timeoutMs: 600_000 })
    await box.files.write('state', 'kept')
    await box.setTimeout(900_000)
    const [info] = await e2b.Sandbox.list({ query: { metadata } }).nextItems()
    assert.equal(info.sandboxId, box.sandboxId)
    assert.ok(info.endAt - info.startedAt >= 900_000)
    await box.updateNetwork({ allowOut: ['example.test'], denyOut: [e2b.ALL_TRAFFIC] })
    assert.deepEqual((await box.getInfo()).network.allowOut, ['example.test'])

    assert.equal(await box.pause(), true)
    assert.equal(await box.isRunning(), false)
    await box.connect()
    const { snapshotId } = await box.createSnapshot()
    for (const each of [...(await box.fork()), await e2b.Sandbox.create(snapshotId), box]) {
      assert.equal(await each.files.read('state'), 'kept')
      assert.equal(await each.kill(), true)
    }
    assert.equal(await e2b.Sandbox.deleteSnapshot(snapshotId), true)
    assert.equal(await e2b.Sandbox.kill(box.sandboxId), false)
    await assert.rejects(box.commands.run('true'), e2b.SandboxNotFoundError)
    await assert.rejects(e2b.Sandbox.create({ apiKey: 'e2b_0' }), e2b.AuthenticationError)
    await assert.rejects(e2b.Sandbox.create({ network: { httpsPorts: [443] } }), /not support/)
  },
}

const [name, id] = process.argv.slice(2)
Sandbox.connect(id)
  .then(cases[name])
  .then(() => console.log('done'))
