// A thread held by the stock AG-UI client.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { mock } from 'node:test';
import { HttpAgent } from '@ag-ui/client';
import { line } from './model.js';
import { within } from './waiting.js';

export class Chat {
  constructor(patchbay, slug) {
    this.agent = new HttpAgent({ url: `${patchbay.url}/api/v1/ag-ui/agents/${slug}`, headers: { Authorization: `Bearer ${patchbay.token}` } });
  }

  /** The client reports a stream with no end as a success, and only logs much of what it dislikes. So this checks for both. */
  async run({ onEvent, ...parameters } = {}) {
    const events = [];
    const logs = ['warn', 'error'].map((level) => mock.method(console, level, () => {}));
    const subscriber = {
      onEvent({ event }) {
        events.push(event);
        onEvent?.(event, events[0].metadata.run_id);
      },
    };
    try {
      await within('the run to end', this.agent.runAgent(parameters, subscriber));
      assert.deepEqual(logs.flatMap((log) => log.mock.calls.map((made) => made.arguments)), []);
    } finally {
      for (const log of logs) log.mock.restore();
    }
    const end = events.at(-1);
    assert.match(end.type, /^RUN_(FINISHED|ERROR)$/);
    return { ...end, runId: events[0].metadata.run_id, events, all: (type) => events.filter((event) => event.type === type) };
  }

  say(content, parameters) {
    this.agent.addMessage({ id: randomUUID(), role: 'user', content });
    return this.run(parameters);
  }

  giveResult(toolCallId, content, parameters) {
    this.agent.addMessage({ id: randomUUID(), role: 'tool', toolCallId, content });
    return this.run(parameters);
  }

  /** Takes a payload for each open interrupt, or undefined to cancel it. */
  resume(...payloads) {
    assert.equal(this.agent.pendingInterrupts.length, payloads.length);
    const entry = ({ id }, i) => ({ interruptId: id, status: payloads[i] === undefined ? 'cancelled' : 'resolved', payload: payloads[i] });
    return this.run({ resume: this.agent.pendingInterrupts.map(entry) });
  }

  /** The messages of one sub-agent, or else those of none. */
  lines(subagentRunId) {
    return this.agent.messages.filter((message) => message.subagentRunId === subagentRunId).map(line);
  }
}
