// The A2A SDK's clients run tasks on Patchbay.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { describe, it } from 'node:test';
import { CLIENTS, rejectsAs } from './support/a2a_clients.js';
import { INLINE_FILE, LINKED_FILE, textOf } from './support/a2a_parts.js';
import { serveAgents, VISITOR } from './support/served_agents.js';
import { collect, next, SUITE } from './support/waiting.js';

const outline = (events) => events.map((event) => [event.kind, event.state, textOf(event.parts)]);

for (const { name, version, connect } of CLIENTS) {
  describe(`tasks by ${name}`, SUITE, () => {
    const { patchbay, endpoint } = serveAgents();
    const visit = (slug) => connect(patchbay, slug, VISITOR);

    async function startHeld() {
      const client = await visit('held');
      const [call, task] = await Promise.all([next(endpoint, 'call'), client.send('go', { wait: false })]);
      return { client, call, task };
    }

    it('sends a message, and gets the same task later', async () => {
      const client = await visit('echo');
      const task = await client.send('hello', { contextId: 'greetings' });
      assert.deepEqual([task.kind, task.state, task.contextId], ['task', 'completed', 'greetings']);
      assert.deepEqual(task.artifacts.map((artifact) => [artifact.artifactId, textOf(artifact.parts)]), [['output', 'hello']]);
      assert.deepEqual(task.history[0].parts, [{ text: 'hello' }]);
      assert.deepEqual(await client.get(task.id), task);
    });

    it('sends data and files', async () => {
      const parts = [{ text: 'see these' }, { data: { page: 2 } }, LINKED_FILE, INLINE_FILE];
      const task = await (await visit('echo')).send(parts);
      const input = task.artifacts[0].parts.at(-1).data;
      assert.deepEqual(input.data_parts, [{ page: 2 }]);
      assert.deepEqual(input.files, [
        { uri: LINKED_FILE.url, name: 'report.pdf', mimeType: 'application/pdf' },
        { [version === '0.3' ? 'bytes' : 'raw']: INLINE_FILE.raw, name: 'dot.png', mimeType: 'image/png' },
      ]);
      assert.deepEqual(task.history[0].parts, parts);
    });

    it("shows an agent's failure as a failed task", async () => {
      const task = await (await visit('broken')).send('hello');
      assert.equal(task.state, 'failed');
      assert.match(textOf(task.parts), /fail/);
    });

    it('streams each piece before the next is written', async () => {
      const stream = (await visit('held')).stream('go');
      const [call, first] = await Promise.all([next(endpoint, 'call'), stream.next()]);
      assert.deepEqual([first.value.kind, first.value.id], ['task', call.runId]);
      for (const piece of ['Hello, ', 'world']) {
        call.say(piece);
        assert.deepEqual(outline([(await stream.next()).value]), [['status-update', 'working', piece]]);
      }
      call.finish({ text: 'Hello, world' });
      const rest = await collect(stream);
      assert.deepEqual(outline(rest), [['artifact-update', undefined, 'Hello, world'], ['status-update', 'completed', 'Hello, world']]);
      if (version === '0.3') assert.equal(rest.at(-1).final, true);
    });

    it('resubscribes to a running task, but not to one that has ended', async () => {
      const { client, call, task } = await startHeld();
      const stream = client.resubscribe(task.id);
      const { value: first } = await stream.next();
      assert.deepEqual([first.kind, first.id, first.state], ['task', task.id, 'working']);
      call.finish({ text: 'done' });
      assert.deepEqual(outline(await collect(stream)), [['artifact-update', undefined, 'done'], ['status-update', 'completed', 'done']]);
      await rejectsAs('UnsupportedOperation', collect(client.resubscribe(task.id)));
    });

    it('cancels a task, which aborts the call', async () => {
      const { client, call, task } = await startHeld();
      assert.equal((await client.cancel(task.id)).state, 'canceled');
      await call.aborted();
      assert.equal((await client.get(task.id)).state, 'canceled');
    });

    it('answers a question in the same task', async () => {
      const client = await visit('ask');
      const asked = await client.send('weather?');
      assert.deepEqual([asked.state, textOf(asked.parts)], ['input-required', 'Which city?']);
      const answered = await client.send('Oslo', { taskId: asked.id });
      assert.deepEqual([answered.id, answered.contextId, answered.state], [asked.id, asked.contextId, 'completed']);
      assert.equal(textOf(answered.artifacts[0].parts), 'Snow in Oslo');
      assert.deepEqual(answered.history.slice(0, 3).map((message) => textOf(message.parts)), ['weather?', 'Which city?', 'Oslo']);
    });

    it('ends a stream at a question, and streams the answer', async () => {
      const client = await visit('ask');
      const asking = await collect(client.stream('weather?'));
      assert.deepEqual(outline(asking).at(-1), ['status-update', 'input-required', 'Which city?']);
      const answering = await collect(client.stream('Oslo', { taskId: asking[0].id }));
      assert.deepEqual(outline(answering).at(-1), ['status-update', 'completed', 'Snow in Oslo']);
      assert.deepEqual(new Set(answering.map((event) => event.id)), new Set([asking[0].id]));
    });

    it("gives the protocol's own errors", async () => {
      const client = await visit('echo');
      const ended = await client.send('hello');
      await rejectsAs('TaskNotFound', client.get(randomUUID()));
      await rejectsAs('TaskNotCancelable', client.cancel(ended.id));
      await rejectsAs('UnsupportedOperation', client.send('more', { taskId: ended.id }));
    });

    it('runs a private agent for its owner alone', async () => {
      const task = await (await connect(patchbay, 'diary', patchbay.token)).send('hello');
      assert.deepEqual([task.state, textOf(task.artifacts[0].parts)], ['completed', 'Dear diary']);
      await assert.rejects(visit('diary'), /Agent Card.*404/);
      await assert.rejects(connect(patchbay, 'diary'), /Agent Card.*404/);
    });

    it('shows a public card to anyone, but wants a token for a task', async () => {
      const client = await connect(patchbay, 'echo');
      await assert.rejects(client.send('hello'), /401|token/i);
    });

    if (version === '0.3') return; // that version cannot list tasks

    it('lists tasks by context, newest first, in pages', async () => {
      const [client, contextId] = [await visit('echo'), randomUUID()];
      const ids = [];
      for (const text of ['one', 'two', 'three']) ids.unshift((await client.send(text, { contextId })).id);
      const first = await client.list({ contextId, pageSize: 2 });
      const second = await client.list({ contextId, pageSize: 2, pageToken: first.nextPageToken, includeArtifacts: true });
      assert.deepEqual([...first.tasks, ...second.tasks].map((task) => task.id), ids);
      assert.deepEqual([first.totalSize, second.nextPageToken], [3, '']);
      assert.deepEqual([first.tasks[0].artifacts, textOf(second.tasks[0].artifacts[0].parts)], [[], 'one']);
      assert.equal((await client.list({ contextId, status: 'TASK_STATE_FAILED' })).totalSize, 0);
    });
  });
}
