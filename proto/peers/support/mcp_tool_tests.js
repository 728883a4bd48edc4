// What must hold for the calculator's tools as agents, over any transport.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { it } from 'node:test';
import { IMAGE } from './mcp_tools.js';
import { outputOf } from './patchbay.js';

const AGENTS = ['add', 'count', 'divide-by-zero', 'greet', 'hold', 'plot', 'witness'];

export function testTools(patchbay, { moreTools = [], sendsProgress = true } = {}) {
  it('makes an agent of each tool, with its schemas', async () => {
    const { items } = await patchbay.api('GET', '/creator/agents');
    assert.deepEqual(items.map((agent) => agent.slug).sort(), [...AGENTS, ...moreTools].map((name) => `calc-${name}`).sort());

    const add = items.find((agent) => agent.slug === 'calc-add');
    assert.deepEqual([add.name, add.description], ['Add', 'Adds two numbers.']);
    const { input_schema: input, output_schema: output } = (await patchbay.api('GET', `/creator/agents/${add.id}/onboarding`)).capability;
    assert.deepEqual([input.properties, input.required], [{ a: { type: 'number' }, b: { type: 'number' } }, ['a', 'b']]);
    assert.deepEqual([output.properties, output.required], [{ sum: { type: 'number' } }, ['sum']]);
    await assert.rejects(patchbay.run('calc-add', { a: 1 }), /422.*RUN_INPUT_SCHEMA_MISMATCH/);
  });

  it('has a structured result as the output', async () => {
    assert.deepEqual(outputOf(await patchbay.run('calc-add', { a: 2, b: 0.5 })), { sum: 2.5 });
  });

  it('prints a text result', async () => {
    assert.equal(await patchbay.output('run', 'calc-greet', 'Ada'), 'Hello, Ada\n');
  });

  it('keeps an image, also for an MCP caller', async () => {
    const content = [{ type: 'text', text: 'A dot' }, IMAGE];
    assert.deepEqual(outputOf(await patchbay.run('calc-plot', {})).mcp_result.content, content);
    const { result } = await patchbay.api('POST', '/mcp', { jsonrpc: '2.0', id: 1, method: 'tools/call', params: { name: 'calc-plot' } });
    assert.deepEqual(result.content, content);
  });

  it('fails the run on isError', async () => {
    const run = await patchbay.run('calc-divide-by-zero', {});
    assert.deepEqual([run.status, run.error_code, run.error_message], ['failed', 'MCP_TOOL_ERROR', 'That cannot be done']);
  });

  if (sendsProgress) {
    it('records progress as events', async () => {
      const run = await patchbay.run('calc-count', {});
      assert.equal(outputOf(run).text, 'Counted');
      assert.deepEqual(await patchbay.events(run.run_id, 'run.status.changed'), [
        { status: 'working', progress: 1, total: 2, message: 'Step 1' },
        { status: 'working', progress: 2, total: 2, message: 'Step 2' },
      ]);
    });
  }

  it("aborts the tool's signal when the run is canceled", async () => {
    const witness = async (fact) => assert.equal(outputOf(await patchbay.run('calc-witness', { fact })).text, fact);
    const name = randomUUID();
    const runId = await patchbay.startRun('calc-hold', { name });
    await witness(`${name} began`);
    assert.equal((await patchbay.cancel(runId)).status, 'canceled');
    await witness(`${name} was aborted`);
  });

  it('passes a check', async () => {
    const { code, output, found } = await patchbay.check('calc-add', '--input', '{"a": 1, "b": 2}');
    assert.deepEqual([code, output], [0, { sum: 3 }]);
    assert.match(found, /^the MCP server "calculator"/);
  });
}
