// An agent served by the A2A SDK, of either version. The text that it is sent picks what it does.
import { randomUUID } from 'node:crypto';
import * as types from '@a2a-js/sdk';
import * as server1 from '@a2a-js/sdk/server';
import * as express1 from '@a2a-js/sdk/server/express';
import * as server03 from 'a2a-sdk-0.3/server';
import * as express03 from 'a2a-sdk-0.3/server/express';
import { INLINE_FILE, LINKED_FILE, partFrom03, partTo03, textOf } from './a2a_parts.js';
import { Listener } from './listener.js';

const version1 = {
  server: server1,
  express: express1,
  card: (common, url, protocolBinding) =>
    types.AgentCard.fromJSON({ ...common, supportedInterfaces: [{ url, protocolBinding, protocolVersion: '1.0' }] }),
  readPart: types.Part.toJSON,
  part: (part) => part,
  role: 'ROLE_AGENT',
  state: (name) => `TASK_STATE_${name.replace('-', '_').toUpperCase()}`,
  event: (kind, value) =>
    ({
      task: () => server1.AgentEvent.task(types.Task.fromJSON(value)),
      message: () => server1.AgentEvent.message(types.Message.fromJSON(value)),
      'status-update': () => server1.AgentEvent.statusUpdate(types.TaskStatusUpdateEvent.fromJSON(value)),
      'artifact-update': () => server1.AgentEvent.artifactUpdate(types.TaskArtifactUpdateEvent.fromJSON(value)),
    })[kind](),
};

const version03 = {
  server: server03,
  express: express03,
  card: (common, url) => ({ ...common, url, protocolVersion: '0.3.0' }),
  readPart: partFrom03,
  part: partTo03,
  role: 'agent',
  state: (name) => name,
  event: (kind, value) => ({ kind, ...value }),
};

/** Publishes one task's events. */
function reporter(sdk, bus, { taskId, contextId }) {
  const publish = (kind, value) => bus.publish(sdk.event(kind, { contextId, ...value }));
  const message = (text) => ({ kind: 'message', messageId: randomUUID(), role: sdk.role, parts: [sdk.part({ text })] });
  return {
    open: () => publish('task', { id: taskId, status: { state: sdk.state('submitted') } }),
    reply: (text) => publish('message', message(text)),
    status: (state, text) =>
      publish('status-update', { taskId, status: { state: sdk.state(state), message: text && message(text) }, final: state !== 'working' }),
    artifact: (parts, { append = false, lastChunk = true } = {}) =>
      publish('artifact-update', { taskId, artifact: { artifactId: 'answer', name: 'Answer', parts: parts.map(sdk.part) }, append, lastChunk }),
  };
}

/** Each returns the state in which it leaves the task, and what it says then; or nothing, for "completed". */
const behaviours = {
  chunks(task) {
    task.status('working', 'Clearing my throat');
    task.artifact([{ text: 'ONE ' }], { lastChunk: false });
    task.artifact([{ text: 'TWO ' }], { append: true, lastChunk: false });
    task.artifact([{ text: 'THREE' }], { append: true });
  },
  files: (task) => task.artifact([LINKED_FILE, INLINE_FILE]),
  data: (task) => task.artifact([{ data: { volume: 11, tags: ['loud'] } }]),
  fail: () => ['failed', 'I lost my voice'],
  ask: () => ['input-required', 'Shout what?'],
};

/** It emits "held" when it has begun a task that only a cancel ends, and "canceled" from cancelTask; both with the task's id. */
export class A2AAgent extends Listener {
  /** What its executor has been given. */
  received = [];
  #sdk;
  #options;
  #contexts = new Map();
  #held = new Map();

  constructor(options) {
    super();
    this.#options = options;
    this.#sdk = options.version === '0.3' ? version03 : version1;
  }

  async start() {
    await super.start();
    const { server, express, card } = this.#sdk;
    const { streaming, binding } = this.#options;
    const common = {
      name: 'Shouter',
      description: 'Says it louder.',
      version: '1.0.0',
      capabilities: { streaming },
      defaultInputModes: ['text/plain'],
      defaultOutputModes: ['text/plain'],
      skills: [{ id: 'shout', name: 'Shout', description: 'Upper case.', tags: ['text'] }],
    };
    const requestHandler = new server.DefaultRequestHandler(card(common, `${this.url}/a2a`, binding), new server.InMemoryTaskStore(), this);
    const handler = binding === 'HTTP+JSON' ? express.restHandler : express.jsonRpcHandler;
    this.app.use('/.well-known/agent-card.json', express.agentCardHandler({ agentCardProvider: requestHandler }));
    this.app.use('/a2a', handler({ requestHandler, userBuilder: express.UserBuilder.noAuthentication }));
  }

  async execute({ taskId, contextId, userMessage, task: earlier }, bus) {
    const parts = userMessage.parts.map(this.#sdk.readPart);
    const text = textOf(parts);
    const task = reporter(this.#sdk, bus, { taskId, contextId });
    this.received.push({ taskId, contextId, parts });
    this.#contexts.set(taskId, contextId);

    if (text === 'direct') {
      task.reply('NO TASK NEEDED');
    } else if (text === 'hold') {
      task.open();
      task.status('working');
      await new Promise((release) => {
        this.#held.set(taskId, release);
        this.emit('held', taskId);
      });
    } else {
      // Version 1.0 wants each turn to open with the task. For an answer, that is the task as it was: still asking.
      if (!earlier) task.open();
      else if (this.#sdk === version1) bus.publish(server1.AgentEvent.task(earlier));
      const behave = behaviours[text] ?? (() => task.artifact([{ text: text.toUpperCase() }]));
      task.status(...(behave(task) ?? ['completed']));
    }
    bus.finished();
  }

  async cancelTask(taskId, bus) {
    reporter(this.#sdk, bus, { taskId, contextId: this.#contexts.get(taskId) }).status('canceled');
    this.#held.get(taskId)?.();
    this.emit('canceled', taskId);
  }
}
