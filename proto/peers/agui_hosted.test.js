// The AG-UI client talks to hosted agents, whose tools the MCP SDK serves.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { after, before, beforeEach, describe, it } from 'node:test';
import { Chat } from './support/agui_chat.js';
import { StatefulServer } from './support/mcp_http_servers.js';
import { call, Model } from './support/model.js';
import { Patchbay } from './support/patchbay.js';
import { SUITE } from './support/waiting.js';

const MODES = { lead: 'chat', clerk: 'task', poet: 'single_turn', critic: 'single_turn', expert: 'chat' };
const NAMES = Object.keys(MODES);

const manifest = {
  schema_version: 'liki.agent-deployment.v1',
  metadata: { name: 'team', version: '1' },
  spec: {
    mcpServers: [{ name: 'calc', endpointEnv: 'CALC_URL' }],
    agents: NAMES.map((name) => ({
      name,
      version: '1',
      description: `The ${name}.`,
      mode: MODES[name],
      instruction: { path: `${name}.md` },
      tools: { allow: { calc: ['add', 'greet'] } },
      sub_agents: name === 'lead' ? NAMES.slice(1).map((child) => ({ name: child })) : [],
    })),
  },
};

const judge = {
  name: 'judge',
  version: '1',
  description: 'Scores.',
  mode: 'chat',
  instruction: { path: 'judge.md' },
  output: { schema: { path: 'verdict.json' }, textPointer: '/why' },
};

const files = {
  'judge/deployment.json': JSON.stringify({ ...manifest, spec: { agents: [judge] } }),
  'judge/judge.md': 'You are the judge.',
  'judge/verdict.json': JSON.stringify({ type: 'object', required: ['why'], properties: { why: { type: 'string' }, score: { type: 'number' } } }),
  'team/deployment.json': JSON.stringify(manifest),
  ...Object.fromEntries(NAMES.map((name) => [`team/${name}.md`, `You are the ${name}.`])),
};

const config = (model, tools) => `
[models.default]
url = "${model.url}/v1"
model = "tiny"

[mcp_servers.calc]
url = "${tools.url}/mcp"

[agents.team]
deployment = "team"
needs_approval = ["calc/greet"]

[agents.judge]
deployment = "judge"

[agents.boss]
instruction = "You are the boss."
tools = ["oracle"]

[agents.oracle]
mock.output = { text = "42" }
`;

const YES = { approved: true };
const greet = (text) => call('greet', { text });
const ask = (name, request) => call(name, { request });

describe('the AG-UI client, with a hosted agent', SUITE, () => {
  const [patchbay, model, tools] = [new Patchbay(), new Model(), new StatefulServer()];
  let chat;
  before(async () => {
    await Promise.all([model.start(), tools.start()]);
    await patchbay.start(config(model, tools), files);
  });
  after(() => patchbay.stop().finally(() => Promise.all([model.stop(), tools.stop()])));
  beforeEach(() => {
    chat = new Chat(patchbay, 'team');
    tools.requests.length = 0;
  });

  const greeted = () => tools.requests.filter(({ body }) => body?.params?.name === 'greet').map(({ body }) => body.params.arguments.text);

  /** Checks the client's messages, and that the model is shown the same in the next turn. */
  async function remembers(lines, shown = lines) {
    assert.deepEqual(chat.lines(), lines);
    model.play({ lead: ['Bye.'] });
    assert.equal((await chat.say('Thanks')).result.answer, 'Bye.');
    assert.deepEqual(model.shown('lead'), [...shown, 'user: Thanks']);
  }

  it('streams text, and calls a tool', async () => {
    model.play({ lead: [['Let me ', 'add.', call('add', { a: 2, b: 3 })], ['It is ', '5.']] });
    const { outcome, result, usage } = await chat.say('2 + 3?');
    assert.deepEqual([outcome.type, result.answer, result.output, result.definition.name], ['success', 'It is 5.', null, 'team']);
    assert.deepEqual(usage.map((used) => [used.model, used.inputTokens, used.outputTokens, used.totalTokens]), [['tiny', 20, 6, 26]]);
    await remembers(['user: 2 + 3?', 'assistant: Let me add. add({"a":2,"b":3})', 'tool: {"output":{"sum":5}}', 'assistant: It is 5.']);
  });

  it('shows the model its context and state', async () => {
    model.play({ lead: ['Yes.'] });
    chat.agent.setState({ page: 7 });
    await chat.say('Here?', { context: [{ description: 'city', value: 'Oslo' }], forwardedProps: { plan: 'free' } });
    assert.match(model.shown('lead')[0], /^user: Here\?.*Oslo.*"page":7.*"plan":"free"/s);
  });

  it('says only the text of a structured answer', async () => {
    model.play({ judge: ['{"why": "Neat.", "score": 9}'] });
    chat = new Chat(patchbay, 'judge');
    assert.deepEqual((await chat.say('Well?')).result.output, { why: 'Neat.', score: 9 });
    assert.deepEqual(chat.lines(), ['user: Well?', 'assistant: Neat.']);
  });

  it('gives out a task', async () => {
    model.play({ lead: [ask('clerk', 'Add'), 'Two.'], clerk: [['On it.', call('add', { a: 1, b: 1 })], call('finish_task', { result: '2' })] });
    const { all } = await chat.say('Go');
    const [started] = all('SUBAGENT_STARTED');
    assert.deepEqual([started.name, started.parentToolCallId], ['clerk', all('TOOL_CALL_START')[0].toolCallId]);
    assert.deepEqual(chat.lines(started.subagentRunId).slice(0, 2), ['assistant: On it. add({"a":1,"b":1})', 'tool: {"output":{"sum":2}}']);
    await remembers(['user: Go', 'assistant: clerk({"request":"Add"})', 'tool: {"result":"2"}', 'assistant: Two.']);
  });

  it('runs two sub-agents side by side', async () => {
    let release;
    const bothSpoke = new Promise((done) => (release = done));
    const speakers = new Set();
    const reply = (first) => [[first, () => bothSpoke, 'end']];
    model.play({ lead: [[ask('poet', 'Write'), ask('critic', 'Judge')], 'Done.'], poet: reply('verse '), critic: reply('verdict ') });
    const { all } = await chat.say('Go', { onEvent: (event) => event.type === 'TEXT_MESSAGE_CONTENT' && speakers.add(event.subagentRunId).size === 2 && release() });
    const said = Object.fromEntries(all('SUBAGENT_STARTED').map(({ name, subagentRunId }) => [name, chat.lines(subagentRunId)]));
    assert.deepEqual(said, { poet: ['assistant: verse end'], critic: ['assistant: verdict end'] });
    model.play({ lead: ['Bye.'] });
    await chat.say('Thanks');
    assert.deepEqual(model.shown('lead').slice(2), ['tool: {"result":"verse end"}', 'tool: {"result":"verdict end"}', 'assistant: Done.', 'user: Thanks']);
  });

  it('transfers the chat, and keeps that answer', async () => {
    model.play({ lead: [call('transfer_to_agent', { agent_name: 'expert' })], expert: ['Trust me.'] });
    const { all } = await chat.say('Hard one');
    assert.deepEqual([all('SUBAGENT_STARTED')[0].name, all('SUBAGENT_FINISHED').length], ['expert', 1]);
    await remembers(['user: Hard one', 'assistant: transfer_to_agent({"agent_name":"expert"})', 'tool: {}', 'assistant: Trust me.']);
  });

  for (const [name, payload, result] of [
    ['approved', YES, '{"output":"Hello, Ada"}'],
    ['denied', { approved: false, reason: 'shy' }, '{"error":"the call was not made, as the user refused it, saying: shy"}'],
    ['cancelled', undefined, '{"error":"the call was not made, as the user refused it"}'],
  ]) {
    it(`goes on from an interrupt that is ${name}`, async () => {
      model.play({ lead: [['May I?', greet('Ada')], 'So.'] });
      const paused = await chat.say('Greet');
      const [interrupt] = paused.outcome.interrupts;
      assert.deepEqual([interrupt.reason, interrupt.toolCallId, greeted()], ['tool_call', paused.all('TOOL_CALL_START')[0].toolCallId, []]);
      const resumed = await chat.resume(payload);
      assert.deepEqual([resumed.runId, resumed.usage[0].totalTokens, greeted()], [paused.runId, 13, payload === YES ? ['Ada'] : []]);
      await remembers(['user: Greet', 'assistant: May I? greet({"text":"Ada"})', `tool: ${result}`, 'assistant: So.']);
    });
  }

  it('is interrupted inside a sub-agent', async () => {
    model.play({ lead: [ask('poet', 'Greet'), 'Done.'], poet: [['Asking.', greet('Ada')], 'Greeted.'] });
    const paused = await chat.say('Go');
    const [{ subagentRunId, outcome }] = paused.all('SUBAGENT_FINISHED');
    assert.deepEqual([outcome.type, paused.outcome.interrupts[0].subagentRunId], ['suspended', subagentRunId]);
    assert.equal((await chat.resume(YES)).all('SUBAGENT_STARTED')[0].subagentRunId, subagentRunId);
    assert.deepEqual(chat.lines(subagentRunId), ['assistant: Asking. greet({"text":"Ada"})', 'tool: {"output":"Hello, Ada"}', 'assistant: Greeted.']);
    await remembers(['user: Go', 'assistant: poet({"request":"Greet"})', 'tool: {"result":"Greeted."}', 'assistant: Done.']);
  });

  it('is interrupted for two calls at once, and then for a third', async () => {
    model.play({ lead: [[greet('Ada'), greet('Bob'), call('add', { a: 1, b: 2 })], greet('Cy'), 'Done.'] });
    const { outcome, all } = await chat.say('Go');
    assert.equal(all('TOOL_CALL_RESULT').length, 1);
    const second = await chat.resume(...outcome.interrupts.map(({ message }) => ({ approved: message.includes('Bob') })));
    assert.deepEqual([second.all('TOOL_CALL_RESULT').length, greeted()], [2, ['Bob']]);
    const third = await chat.resume(YES);
    assert.deepEqual([third.all('TOOL_CALL_RESULT').length, greeted()], [1, ['Bob', 'Cy']]);
    // The client holds results in the order that they came, and the model is shown them in that of the calls.
    await remembers(chat.lines(), [...model.shown('lead'), 'assistant: Done.']);
  });

  it("calls the client's tools", async () => {
    const offered = { tools: [{ name: 'paint', description: 'Paints.', parameters: { type: 'object', properties: { colour: { type: 'string' } } } }] };
    model.play({ lead: [['Painting.', call('paint', { colour: 'red' })], 'It is red.'] });
    const { outcome } = await chat.say('Red', offered);
    assert.deepEqual(model.lastRequest('lead').tools.at(-1).function, offered.tools[0]);
    await chat.giveResult(outcome.pendingToolCallIds[0], 'painted', offered);
    const lines = ['user: Red', 'assistant: Painting. paint({"colour":"red"})', 'tool: painted'];
    assert.deepEqual(model.shown('lead'), lines);
    await remembers([...lines, 'assistant: It is red.']);
  });

  it("calls a client's tool that came with one to approve", async () => {
    model.play({ lead: [[greet('Ada'), call('paint', {})], 'Both.'] });
    await chat.say('Go', { tools: [{ name: 'paint', description: 'Paints.' }] });
    const { outcome } = await chat.resume(YES);
    assert.equal(outcome.pendingToolCallIds?.length, 1);
    await chat.giveResult(outcome.pendingToolCallIds[0], 'painted');
    assert.deepEqual(model.shown('lead').filter((text) => text.startsWith('tool')), ['tool: {"output":"Hello, Ada"}', 'tool: painted']);
  });

  it('shows a child run as a sub-agent', async () => {
    model.play({ boss: [call('oracle', { text: 'Well?' }), 'It says 42.'] });
    const { all, runId } = await new Chat(patchbay, 'boss').say('Ask');
    const [child] = await patchbay.events(runId, 'run.child.created');
    assert.deepEqual(all('SUBAGENT_STARTED').map(({ name, subagentRunId }) => [name, subagentRunId]), [['oracle', child.child_run_id]]);
    assert.deepEqual([all('SUBAGENT_FINISHED').length, all('TOOL_CALL_RESULT')[0].content], [1, '{"output":"42"}']);
  });

  it('fails inside a sub-agent, and can be asked again', async () => {
    model.play({ lead: [ask('poet', 'Write')] });
    const { type, code, message, all } = await chat.say('Go');
    assert.deepEqual([type, code, all('SUBAGENT_ERROR').length], ['RUN_ERROR', 'llm_call_failed', 1]);
    assert.match(message, /run out of lines/);
    const lines = ['user: Go', 'assistant: poet({"request":"Write"})'];
    await remembers(lines, [...lines, 'tool: The call gave no result.']);
  });

  it('is canceled while a sub-agent speaks', async () => {
    let canceled;
    model.play({ lead: [ask('poet', 'Write')], poet: [['Once', (response) => once(response, 'close')]] });
    const { outcome } = await chat.say('Go', { onEvent: (event, runId) => event.delta === 'Once' && (canceled = patchbay.cancel(runId)) });
    assert.deepEqual([outcome.type, (await canceled).status], ['cancelled', 'canceled']);
  });
});
