// The AG-UI client talks to agents that know nothing of AG-UI.
import assert from 'node:assert/strict';
import { after, before, describe, it } from 'node:test';
import { Chat } from './support/agui_chat.js';
import { Endpoint } from './support/endpoint.js';
import { Patchbay } from './support/patchbay.js';
import { next, SUITE } from './support/waiting.js';

const config = (endpoint) => `
[agents]
talker.mock.chunks = ["Hello", " ", "world"]
weather.mock.output = { celsius = -3 }
broken.mock.fail_first = 1000
held.endpoint_url = "${endpoint.url}/held"
ask.endpoint_url = "${endpoint.url}/ask"
`;

describe('the AG-UI client, with any agent', SUITE, () => {
  const [patchbay, endpoint] = [new Patchbay(), new Endpoint()];
  before(async () => {
    await endpoint.start();
    await patchbay.start(config(endpoint));
  });
  after(() => Promise.all([endpoint.stop(), patchbay.stop()]));

  /** Answers the held agent's next call. */
  async function answered(send, output) {
    const [, run] = await Promise.all([next(endpoint, 'call').then((call) => call.finish(output)), send()]);
    return { ...run, received: endpoint.requests.at(-1).body };
  }

  it('streams text, and does not repeat it', async () => {
    const chat = new Chat(patchbay, 'talker');
    assert.equal((await chat.say('Hi')).all('TEXT_MESSAGE_CONTENT').length, 3);
    await chat.say('Again');
    assert.deepEqual(chat.lines(), ['user: Hi', 'assistant: Hello world', 'user: Again', 'assistant: Hello world']);
  });

  it('shows an output that has no text as JSON', async () => {
    const chat = new Chat(patchbay, 'weather');
    assert.deepEqual((await chat.say('Oslo')).result.output, { celsius: -3 });
    assert.equal(chat.lines().at(-1), 'assistant: {"celsius":-3}');
  });

  it('takes a question as an interrupt', async () => {
    const chat = new Chat(patchbay, 'ask');
    const [{ reason, message }] = (await chat.say('Weather?')).outcome.interrupts;
    assert.deepEqual([reason, message], ['input_required', 'Which city?']);
    assert.equal((await chat.resume('Oslo')).result.answer, 'Snow in Oslo');
    await chat.say('And tomorrow?');
    assert.equal((await chat.resume(undefined)).outcome.type, 'cancelled');
    assert.equal((await chat.say('Oslo')).result.answer, 'Snow in Oslo');
  });

  it("calls the client's tools, even by an id that an earlier turn used", async () => {
    const chat = new Chat(patchbay, 'held');
    const offered = { tools: [{ name: 'paint', description: 'Paints.' }] };
    for (const colour of ['red', 'blue']) {
      const asked = await answered(() => chat.say(colour, offered), { tool_calls: [{ id: 'c1', name: 'paint', arguments: { colour } }] });
      assert.deepEqual([asked.received.input.text, asked.received.metadata.ag_ui.tools], [colour, offered.tools]);
      const { received } = await answered(() => chat.giveResult(asked.outcome.pendingToolCallIds[0], 'painted', offered), { text: 'Done' });
      assert.deepEqual(received.input.tool_results, [{ id: 'c1', content: 'painted' }]);
      assert.deepEqual(chat.lines().slice(-4), [`user: ${colour}`, `assistant: paint({"colour":"${colour}"})`, 'tool: painted', 'assistant: Done']);
    }
  });

  it('reports a failure', async () => {
    const { type, code } = await new Chat(patchbay, 'broken').say('Hi');
    assert.deepEqual([type, code], ['RUN_ERROR', 'MOCK_FAILURE']);
  });

  it('is canceled through REST', async () => {
    const called = next(endpoint, 'call');
    let canceled;
    const running = new Chat(patchbay, 'held').say('Hi', { onEvent: (event, runId) => event.delta && (canceled = patchbay.cancel(runId)) });
    const call = await called;
    call.say('One');
    assert.deepEqual([(await running).outcome.type, (await canceled).status], ['cancelled', 'canceled']);
    await call.aborted();
  });
});
