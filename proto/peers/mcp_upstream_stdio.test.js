// Patchbay starts and calls a program that the MCP SDK serves over stdio.
import assert from 'node:assert/strict';
import { after, before, describe, it } from 'node:test';
import { fileURLToPath } from 'node:url';
import { testTools } from './support/mcp_tool_tests.js';
import { outputOf, Patchbay } from './support/patchbay.js';
import { SUITE } from './support/waiting.js';

const command = [process.execPath, fileURLToPath(new URL('support/mcp_stdio_server.js', import.meta.url))];

describe('an MCP server over stdio', SUITE, () => {
  const patchbay = new Patchbay();
  const itsProcess = async () => outputOf(await patchbay.run('calc-process', {}));

  before(async () => {
    await patchbay.start(`[mcp_servers.calc]\ncommand = ${JSON.stringify(command)}\nenv = { CALC_KEY = "its-own-key" }`);
    await patchbay.output('agent', 'add', 'calc', '--mcp', 'stdio:calc');
  });
  after(() => patchbay.stop());

  testTools(patchbay, { moreTools: ['exit', 'process'] });

  it("has its own variables, and never the caller's token", async () => {
    const { environment } = await itsProcess();
    assert.equal(environment.CALC_KEY, 'its-own-key');
    assert.ok(!JSON.stringify(environment).includes(patchbay.token));
  });

  it('is kept between calls, and started again after it exits', async () => {
    const { pid } = await itsProcess();
    assert.equal((await itsProcess()).pid, pid);
    const exited = await patchbay.run('calc-exit', {});
    assert.deepEqual([exited.status, exited.error_code], ['failed', 'MCP_SERVER_EXITED']);
    assert.match(exited.error_message, /exit status 3/);
    assert.notEqual((await itsProcess()).pid, pid);
  });

  // This is last, as it stops the server.
  it('is stopped with the server', async () => {
    const { pid } = await itsProcess();
    await patchbay.stop();
    assert.throws(() => process.kill(pid, 0), { code: 'ESRCH' });
  });
});
