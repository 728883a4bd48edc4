// Patchbay calls agents that the A2A SDK serves.
import assert from 'node:assert/strict';
import { after, before, describe, it } from 'node:test';
import { A2AAgent } from './support/a2a_agent.js';
import { JSON_RPC } from './support/a2a_clients.js';
import { INLINE_FILE, LINKED_FILE, textOf } from './support/a2a_parts.js';
import { outputOf, Patchbay } from './support/patchbay.js';
import { collect, next, SUITE } from './support/waiting.js';

const INTERFACES = [
  { binding: 'JSONRPC', version: '1.0' },
  { binding: 'HTTP+JSON', version: '1.0' },
  { binding: 'JSONRPC', version: '0.3' },
];
const AGENTS = INTERFACES.flatMap((offer) => [true, false].map((streaming) => ({ ...offer, streaming })));
const SECRET = 'the-secret-of-the-agent';

for (const { binding, version, streaming } of AGENTS) {
  describe(`an agent of ${binding} ${version} that ${streaming ? 'streams' : 'does not stream'}`, SUITE, () => {
    const [patchbay, agent] = [new Patchbay(), new A2AAgent({ binding, version, streaming })];
    const run = (text) => patchbay.run('shout', { text });
    const connect = () => JSON_RPC.connect(patchbay, 'shout', patchbay.token);

    before(async () => {
      await Promise.all([patchbay.start(), agent.start()]);
      await patchbay.output('agent', 'add', 'shout', '--a2a', agent.url, '--secret', SECRET);
    });
    after(() => Promise.all([agent.stop(), patchbay.stop()]));

    it("takes its name and description from the agent's card", async () => {
      const added = await patchbay.api('GET', '/creator/agents/by-slug/shout');
      assert.deepEqual([added.connection_mode, added.name, added.description], ['a2a', 'Shouter', 'Says it louder.']);
    });

    it('answers with text', async () => {
      assert.equal(await patchbay.output('run', 'shout', 'hello'), 'HELLO\n');
      assert.deepEqual(agent.received.at(-1).parts, [{ text: 'hello' }]);
    });

    it("joins an artifact's chunks, and prints them once", async () => {
      assert.equal(outputOf(await run('chunks')).text, 'ONE TWO THREE');
      assert.equal(await patchbay.output('run', 'shout', 'chunks'), 'ONE TWO THREE\n');
    });

    if (streaming) {
      it('passes on each chunk and status', async () => {
        const { run_id: id } = await run('chunks');
        const chunks = await patchbay.events(id, 'run.artifact.delta');
        assert.deepEqual(
          chunks.map((chunk) => [textOf(chunk.parts), chunk.append, chunk.last_chunk]),
          [['ONE ', false, false], ['TWO ', true, false], ['THREE', true, true]],
        );
        assert.deepEqual(await patchbay.events(id, 'run.status.changed'), [{ status: 'working', text: 'Clearing my throat' }]);

        const events = await collect((await connect()).stream('chunks'));
        assert.deepEqual(events.filter((event) => event.kind === 'artifact-update').map((event) => textOf(event.parts)), ['ONE ', 'TWO ', 'THREE']);
      });
    }

    it('answers with files, by URL and inline', async () => {
      assert.deepEqual(outputOf(await run('files')).files, [
        { uri: LINKED_FILE.url, name: 'report.pdf', mimeType: 'application/pdf' },
        { raw: INLINE_FILE.raw, name: 'dot.png', mimeType: 'image/png' },
      ]);
    });

    it('answers with data', async () => {
      assert.deepEqual(outputOf(await run('data')).data, { volume: 11, tags: ['loud'] });
    });

    it('exchanges parts with an A2A client, unchanged', async () => {
      const parts = [{ text: 'files' }, { data: { page: 2 } }, LINKED_FILE, INLINE_FILE];
      const task = await (await connect()).send(parts);
      assert.deepEqual(agent.received.at(-1).parts, parts);
      assert.deepEqual(task.artifacts.map((artifact) => artifact.parts), [[LINKED_FILE, INLINE_FILE]]);
    });

    it('answers with a message, and no task', async () => {
      assert.equal(await patchbay.output('run', 'shout', 'direct'), 'NO TASK NEEDED\n');
      const answer = await (await connect()).send('direct');
      assert.deepEqual([answer.kind, answer.parts], ['message', [{ text: 'NO TASK NEEDED' }]]);
    });

    it('fails the run with its words', async () => {
      const failed = await run('fail');
      assert.deepEqual([failed.status, failed.error_code, failed.error_message], ['failed', 'A2A_FAILED', 'I lost my voice']);
    });

    it('has its task canceled with the run', async () => {
      const [taskId, runId] = await Promise.all([next(agent, 'held'), patchbay.startRun('shout', { text: 'hold' })]);
      const [canceledId, canceled] = await Promise.all([next(agent, 'canceled'), patchbay.cancel(runId)]);
      assert.deepEqual([canceledId, canceled.status], [taskId, 'canceled']);
    });

    it('gets the answer to its question from the command line', async () => {
      const { stdout, stderr } = await patchbay.command('run', 'shout', 'ask');
      assert.equal(stdout, 'Shout what?\n');
      const [, runId] = stderr.match(/patchbay run shout --reply-to (\S+) TEXT/);
      assert.equal(await patchbay.output('run', 'shout', '--reply-to', runId, 'fire'), 'FIRE\n');
      const [question, answer] = agent.received.slice(-2);
      assert.deepEqual(answer, { ...question, parts: [{ text: 'fire' }] });
    });

    it('gets the answer to its question from an A2A client', async () => {
      const client = await connect();
      const asked = await client.send('ask');
      assert.deepEqual([asked.state, textOf(asked.parts)], ['input-required', 'Shout what?']);
      const answered = await client.send('fire', { taskId: asked.id });
      assert.deepEqual([answered.id, answered.state, textOf(answered.artifacts[0].parts)], [asked.id, 'completed', 'FIRE']);
      const [question, answer] = agent.received.slice(-2);
      assert.deepEqual(answer, { ...question, parts: [{ text: 'fire' }] });
    });

    it("is shown its secret, and never the caller's token", async () => {
      await (await connect()).send('hello');
      assert.deepEqual(new Set(agent.requests.map(({ headers }) => headers.authorization)), new Set([`Bearer ${SECRET}`]));
      assert.ok(!JSON.stringify(agent.requests).includes(patchbay.token));
    });

    // This is last, as it stops the agent.
    it('passes a check, until it is down', async () => {
      const passed = await patchbay.check('shout');
      assert.deepEqual([passed.code, passed.result, passed.output.text], [0, 'pass', 'PING']);
      assert.equal(passed.found, `the A2A agent "Shouter", by ${binding} ${version} at ${agent.url}/a2a`);
      await agent.stop();
      const failed = await patchbay.check('shout');
      assert.deepEqual([failed.code, failed.result, failed.failed_hop], [1, 'fail', 'connection']);
    });
  });
}
