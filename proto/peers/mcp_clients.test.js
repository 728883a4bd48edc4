// The MCP SDK's client calls Patchbay, by its URL and through `patchbay mcp`.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { EventEmitter } from 'node:events';
import { after, before, describe, it } from 'node:test';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { ErrorCode } from '@modelcontextprotocol/sdk/types.js';
import { serveAgents, WEATHER_SCHEMA } from './support/served_agents.js';
import { next, SUITE } from './support/waiting.js';

const TRANSPORTS = {
  'Streamable HTTP': ({ url, token }) =>
    new StreamableHTTPClientTransport(new URL(`${url}/api/v1/mcp`), { requestInit: { headers: { Authorization: `Bearer ${token}` } } }),
  stdio: async (patchbay) => new StdioClientTransport(JSON.parse(await patchbay.output('mcp', '--print-config')).mcpServers.patchbay),
};

const PLATFORM_TOOLS = ['search_agents', 'get_agent', 'run_agent', 'start_agent_run', 'get_run', 'list_run_events', 'list_run_artifacts', 'cancel_run', 'create_task'];

for (const [transport, open] of Object.entries(TRANSPORTS)) {
  describe(`an MCP client over ${transport}`, SUITE, () => {
    const client = new Client({ name: 'peer', version: '1.0.0' });
    after(() => client.close());
    const { patchbay, endpoint } = serveAgents();
    before(async () => client.connect(await open(patchbay)));

    const call = (name, args, options) => client.callTool({ name, arguments: args }, undefined, options);

    /** Calls a platform tool, whose text must be its structured result. */
    async function use(name, args) {
      const { isError, content, structuredContent } = await call(name, args);
      assert.ok(!isError, content[0].text);
      assert.deepEqual(JSON.parse(content[0].text), structuredContent);
      return structuredContent;
    }

    it('shakes hands, pings and sets the log level', async () => {
      assert.equal(client.getServerVersion().name, 'patchbay');
      assert.deepEqual(await client.ping(), {});
      assert.deepEqual(await client.setLoggingLevel('debug'), {});
    });

    it("lists the platform's tools, and each agent with its schema", async () => {
      const { tools } = await client.listTools();
      assert.deepEqual(tools.map((tool) => tool.name).sort(), [...PLATFORM_TOOLS, 'ask', 'broken', 'diary', 'echo', 'held', 'weather'].sort());
      const weather = tools.find((tool) => tool.name === 'weather');
      assert.deepEqual([weather.description, weather.inputSchema], ['The forecast for a city.', WEATHER_SCHEMA]);
    });

    it('finds an agent, and reads about it', async () => {
      const found = await use('search_agents', { query: 'forecast' });
      assert.deepEqual([found.total, found.items[0].slug], [1, 'weather']);
      assert.deepEqual((await use('get_agent', { slug: 'weather' })).capability.input_schema, WEATHER_SCHEMA);
    });

    it('runs an agent once for a key, and reads the run', async () => {
      const request = { agent_id: 'echo', input: { text: 'hello' }, idempotency_key: randomUUID() };
      const { run_id, status, source, output } = await use('run_agent', request);
      assert.deepEqual([status, source, output], ['success', 'mcp', { text: 'hello' }]);
      assert.equal((await use('run_agent', request)).run_id, run_id);

      assert.deepEqual((await use('get_run', { run_id })).output, output);
      const events = await use('list_run_events', { run_id, after_sequence: 1 });
      assert.deepEqual(events.items.map((event) => event.event_type), ['run.started', 'run.completed']);
      assert.deepEqual((await use('list_run_artifacts', { run_id })).items.map((artifact) => artifact.content), [output]);
    });

    it('starts a run, and cancels it', async () => {
      const [held, started] = await Promise.all([next(endpoint, 'call'), use('start_agent_run', { agent_id: 'held', input: {} })]);
      assert.deepEqual([started.run_id, started.status], [held.runId, 'running']);
      assert.equal((await use('cancel_run', { run_id: started.run_id })).status, 'canceled');
      await held.aborted();
    });

    it('calls an agent under its own name', async () => {
      assert.deepEqual((await call('weather', { city: 'Oslo' })).structuredContent, { celsius: -3 });
      assert.deepEqual((await call('diary', { text: 'hello' })).content, [{ type: 'text', text: 'Dear diary' }]);
    });

    it("answers an agent's question", async () => {
      const asked = await call('ask', { text: 'weather?' });
      assert.ok(!asked.isError);
      assert.match(asked.content[0].text, /Which city\?/);
      const answered = await use('run_agent', { agent_id: 'ask', reply_to: asked._meta.run_id, input: { text: 'Oslo' } });
      assert.equal(answered.output.text, 'Snow in Oslo');
    });

    it('gets errors as results, except for an unknown tool', async () => {
      const errorOf = ({ isError, structuredContent }) => [isError, structuredContent.error.code];
      assert.deepEqual(errorOf(await call('weather', { city: 7 })), [true, 'RUN_INPUT_SCHEMA_MISMATCH']);
      assert.deepEqual(errorOf(await call('broken', {})), [true, 'MOCK_FAILURE']);
      assert.deepEqual(errorOf(await call('get_run', { run_id: randomUUID() })), [true, 'NOT_FOUND']);
      await assert.rejects(call('nothing', {}), { code: ErrorCode.InvalidParams });
    });

    it('gets each piece as progress, before the next is written', async () => {
      const progress = new EventEmitter();
      const result = call('held', {}, { onprogress: (update) => progress.emit(update.message, update.progress) });
      const held = await next(endpoint, 'call');
      const counts = [];
      for (const piece of ['Hello, ', 'world']) {
        held.say(piece);
        counts.push(await next(progress, piece));
      }
      held.finish({ text: 'Hello, world' });
      assert.deepEqual((await result).content, [{ type: 'text', text: 'Hello, world' }]);
      assert.ok(counts[0] < counts[1], `progress must grow: ${counts}`);
    });

    // The server answers the first with JSON, and the second with a stream.
    for (const [how, onprogress] of [['without progress'], ['with progress', () => {}]]) {
      it(`cancels the run by aborting a call ${how}`, async () => {
        const controller = new AbortController();
        const rejected = assert.rejects(call('held', {}, { signal: controller.signal, onprogress }), /changed my mind/);
        const held = await next(endpoint, 'call');
        controller.abort('changed my mind');
        await Promise.all([rejected, held.aborted()]);
        assert.equal((await patchbay.ended(held.runId)).status, 'canceled');
        assert.deepEqual(await client.ping(), {});
      });
    }
  });
}
