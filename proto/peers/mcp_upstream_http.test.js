// Patchbay calls servers that the MCP SDK serves over Streamable HTTP.
import assert from 'node:assert/strict';
import { after, before, describe, it } from 'node:test';
import { StatefulServer, StatelessServer } from './support/mcp_http_servers.js';
import { testTools } from './support/mcp_tool_tests.js';
import { outputOf, Patchbay } from './support/patchbay.js';
import { SUITE } from './support/waiting.js';

const SECRET = 'the-secret-of-the-server';

/** Adds the server's tools for the length of the calling suite, and tests what all such servers share. */
function testServer(server, options) {
  const patchbay = new Patchbay();
  before(async () => {
    await Promise.all([patchbay.start(), server.start()]);
    await patchbay.output('agent', 'add', 'calc', '--mcp', `${server.url}/mcp`, '--secret', SECRET);
  });
  after(() => Promise.all([server.stop(), patchbay.stop()]));

  testTools(patchbay, options);

  it("is shown its secret, and never the caller's token", async () => {
    outputOf(await patchbay.run('calc-add', { a: 1, b: 2 }));
    assert.deepEqual(new Set(server.requests.map(({ headers }) => headers.authorization)), new Set([`Bearer ${SECRET}`]));
    assert.ok(!JSON.stringify(server.requests).includes(patchbay.token));
  });
  return patchbay;
}

describe('a stateless MCP server that answers with JSON', SUITE, () => {
  testServer(new StatelessServer({ json: true }), { sendsProgress: false });
});

describe('a stateless MCP server that answers with streams', SUITE, () => {
  testServer(new StatelessServer({ json: false }));
});

describe('a stateful MCP server', SUITE, () => {
  const server = new StatefulServer();
  const patchbay = testServer(server);
  const add = async (a, b) => assert.deepEqual(outputOf(await patchbay.run('calc-add', { a, b })), { sum: a + b });

  it('keeps one session for all its tools', async () => {
    await add(1, 2);
    const opened = server.sessionsOpened;
    outputOf(await patchbay.run('calc-greet', { text: 'Ada' }));
    await add(3, 4);
    assert.equal(server.sessionsOpened, opened);
  });

  for (const status of [404, 400]) {
    for (const [loss, lose] of [['a session expires', () => server.expireSessions()], ['it restarts', () => server.restart()]]) {
      it(`gets one new session when ${loss}, and it answers ${status}`, async () => {
        server.unknownSessionStatus = status;
        await add(1, 2);
        const opened = server.sessionsOpened;
        await lose();
        await Promise.all([add(3, 4), add(5, 6), add(7, 8)]);
        assert.equal(server.sessionsOpened, opened + 1);
      });
    }
  }
});
