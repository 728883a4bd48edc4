// One face for the A2A SDK's clients, so that each test runs with all of them.
// It speaks version 1.0's JSON, but with states as 0.3 spells them, such as "input-required".
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import * as types from '@a2a-js/sdk';
import * as sdk1 from '@a2a-js/sdk/client';
import * as sdk03 from 'a2a-sdk-0.3/client';
import { partFrom03, partTo03 } from './a2a_parts.js';

export const cardUrl = (patchbay, slug) => `${patchbay.url}/api/v1/a2a/agents/${slug}/.well-known/agent-card.json`;
const hybridCardUrl = (patchbay, slug) => `${patchbay.url}/api/v1/agents/${slug}/agent-card.json`;

function clientFromCard(sdk, transport, url, token) {
  const fetchImpl = sdk.createAuthenticatingFetchWithRetry(fetch, {
    headers: async () => (token ? { Authorization: `Bearer ${token}` } : {}),
    shouldRetryWithHeaders: async () => undefined,
  });
  const options = { transports: [new sdk[transport]({ fetchImpl })], cardResolver: new sdk.DefaultAgentCardResolver({ fetchImpl }) };
  return new sdk.ClientFactory(options).createFromUrl(url, '');
}

async function* mapStream(stream, map) {
  for await (const event of stream) yield map(event);
}

const partsOf = (content) => (typeof content === 'string' ? [{ text: content }] : content);

/** Flattens a task, a message or an update. */
function view(kind, value, { state, part }) {
  const withParts = (holder) => holder && { ...holder, parts: holder.parts.map(part) };
  return {
    kind,
    id: value.id ?? value.taskId,
    contextId: value.contextId,
    state: value.status && state(value.status.state),
    parts: withParts(value.status?.message ?? value.artifact ?? (value.parts && value))?.parts,
    artifacts: (value.artifacts ?? []).map(withParts),
    history: (value.history ?? []).map(withParts),
    final: value.final,
  };
}

async function connect1(transport, patchbay, slug, token) {
  const client = await clientFromCard(sdk1, transport, cardUrl(patchbay, slug), token);
  const spelling = { state: (name) => name.replace('TASK_STATE_', '').replace('_', '-').toLowerCase(), part: (part) => part };
  const task = (value) => view('task', types.Task.toJSON(value), spelling);
  const kinds = { statusUpdate: 'status-update', artifactUpdate: 'artifact-update' };
  const event = (value) => {
    const [[name, inner]] = Object.entries(types.StreamResponse.toJSON(value));
    return view(kinds[name] ?? name, inner, spelling);
  };
  const request = (content, { wait = true, ...ids } = {}) =>
    types.SendMessageRequest.fromJSON({
      message: { messageId: randomUUID(), role: 'ROLE_USER', parts: partsOf(content), ...ids },
      configuration: { returnImmediately: !wait },
    });
  const config = types.TaskPushNotificationConfig;
  return {
    sdk: client,
    send: async (...args) => {
      const result = await client.sendMessage(request(...args));
      return result.messageId ? view('message', types.Message.toJSON(result), spelling) : task(result);
    },
    stream: (...args) => mapStream(client.sendMessageStream(request(...args)), event),
    resubscribe: (id) => mapStream(client.resubscribeTask({ id }), event),
    get: async (id) => task(await client.getTask({ id })),
    cancel: async (id) => task(await client.cancelTask({ id })),
    list: async (filter) => {
      const page = await client.listTasks(types.ListTasksRequest.fromJSON(filter));
      return { ...page, tasks: page.tasks.map(task) };
    },
    createPush: async (taskId, fields) => config.toJSON(await client.createTaskPushNotificationConfig(config.fromJSON({ taskId, ...fields }))),
    getPush: async (taskId, id) => config.toJSON(await client.getTaskPushNotificationConfig({ taskId, id })),
    listPush: async (taskId) => {
      const page = await client.listTaskPushNotificationConfig(types.ListTaskPushNotificationConfigsRequest.fromJSON({ taskId }));
      return page.configs.map(config.toJSON);
    },
    deletePush: (taskId, id) => client.deleteTaskPushNotificationConfig({ taskId, id }),
  };
}

async function connect03(patchbay, slug, token) {
  const client = await clientFromCard(sdk03, 'JsonRpcTransportFactory', hybridCardUrl(patchbay, slug), token);
  const event = (value) => view(value.kind, value, { state: (name) => name, part: partFrom03 });
  const request = (content, { wait = true, ...ids } = {}) => ({
    message: { kind: 'message', messageId: randomUUID(), role: 'user', parts: partsOf(content).map(partTo03), ...ids },
    configuration: { blocking: wait },
  });
  const config = ({ taskId, pushNotificationConfig }) => ({ taskId, ...pushNotificationConfig });
  return {
    sdk: client,
    send: async (...args) => event(await client.sendMessage(request(...args))),
    stream: (...args) => mapStream(client.sendMessageStream(request(...args)), event),
    resubscribe: (id) => mapStream(client.resubscribeTask({ id }), event),
    get: async (id) => event(await client.getTask({ id })),
    cancel: async (id) => event(await client.cancelTask({ id })),
    createPush: async (taskId, fields) => config(await client.setTaskPushNotificationConfig({ taskId, pushNotificationConfig: fields })),
    getPush: async (id, pushNotificationConfigId) => config(await client.getTaskPushNotificationConfig({ id, pushNotificationConfigId })),
    listPush: async (id) => (await client.listTaskPushNotificationConfig({ id })).map(config),
    deletePush: (id, pushNotificationConfigId) => client.deleteTaskPushNotificationConfig({ id, pushNotificationConfigId }),
  };
}

export const JSON_RPC = { name: 'JSON-RPC 1.0', version: '1.0', connect: (...args) => connect1('JsonRpcTransportFactory', ...args) };
export const HTTP_JSON = { name: 'HTTP+JSON 1.0', version: '1.0', connect: (...args) => connect1('RestTransportFactory', ...args) };
export const CLIENTS = [JSON_RPC, HTTP_JSON, { name: 'JSON-RPC 0.3', version: '0.3', connect: connect03 }];

/** Checks that the SDK knew the error as one of the protocol's, such as TaskNotFound. */
export function rejectsAs(name, promise) {
  return assert.rejects(promise, (error) => {
    const known = error.cause instanceof Error ? error.cause : error; // version 0.3 wraps an error in a stream
    assert.match(known.constructor.name, new RegExp(name), error.message);
    return true;
  });
}
