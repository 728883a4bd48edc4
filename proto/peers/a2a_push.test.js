// The A2A SDK's clients ask Patchbay for push notifications.
import assert from 'node:assert/strict';
import { describe, it } from 'node:test';
import { StreamResponse, TaskState } from '@a2a-js/sdk';
import { CLIENTS, rejectsAs } from './support/a2a_clients.js';
import { serveAgents, VISITOR } from './support/served_agents.js';
import { next, SUITE } from './support/waiting.js';

describe('push notifications', SUITE, () => {
  const { patchbay, endpoint } = serveAgents();
  const receiver = (id) => ({ id, url: `${endpoint.url}/push/${id}` });

  for (const { name, connect } of CLIENTS) {
    it(`keeps configs, without showing their tokens, by ${name}`, async () => {
      const client = await connect(patchbay, 'ask', VISITOR);
      const { id: taskId } = await client.send('weather?');
      const [first, second] = ['first', 'second'].map((id) => ({ taskId, ...receiver(id) }));
      assert.deepEqual(await client.listPush(taskId), []);

      assert.deepEqual(await client.createPush(taskId, { ...receiver('first'), token: 'hush' }), first);
      await client.createPush(taskId, receiver('second'));
      assert.deepEqual(await client.getPush(taskId, 'first'), first);
      assert.deepEqual(await client.listPush(taskId), [first, second]);

      await client.deletePush(taskId, 'first');
      assert.deepEqual(await client.listPush(taskId), [second]);
      await rejectsAs('TaskNotFound', client.getPush(taskId, 'first'));
    });

    it(`delivers a task's end, by ${name}`, async () => {
      const client = await connect(patchbay, 'held', VISITOR);
      const [call, task] = await Promise.all([next(endpoint, 'call'), client.send('go', { wait: false })]);
      await client.createPush(task.id, { ...receiver(task.id), token: 'hush' });

      const pushed = next(endpoint, `push/${task.id}`);
      call.finish({ text: 'done' });
      const { headers, body } = await pushed;
      assert.deepEqual([headers.authorization, headers['x-a2a-notification-token']], ['Bearer hush', 'hush']);
      // The body is version 1.0's, whichever version made the config.
      const { $case, value: update } = StreamResponse.fromJSON(body).payload;
      assert.deepEqual([$case, update.taskId, update.contextId], ['statusUpdate', task.id, task.contextId]);
      assert.deepEqual([update.status.state, update.status.message.parts[0].content.value], [TaskState.TASK_STATE_COMPLETED, 'done']);
    });
  }
});
