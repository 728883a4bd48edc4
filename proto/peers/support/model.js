// A server of Chat Completions that follows a script.
import { Listener } from './listener.js';

export class Model extends Listener {
  #script = {};
  #shown = {};

  constructor() {
    super();
    this.app.post('/v1/chat/completions', async ({ body }, response) => {
      const [, agent] = body.messages[0].content.match(/^You are the (\w+)/);
      (this.#shown[agent] ??= []).push(body);
      const step = this.#script[agent]?.shift();
      if (!step) return response.status(400).json({ error: { message: `the ${agent} has run out of lines` } });
      const send = (chunk) => response.write(`data: ${JSON.stringify(chunk)}\n\n`);
      response.type('text/event-stream');
      let index = 0;
      for (const piece of [step].flat()) {
        if (typeof piece === 'function') await piece(response);
        else if (typeof piece === 'string') send({ choices: [{ delta: { content: piece } }] });
        else send({ choices: [{ delta: { tool_calls: [{ index, id: `call_${index++}`, function: piece }] } }] });
      }
      send({ choices: [{ delta: {}, finish_reason: index ? 'tool_calls' : 'stop' }], usage: { prompt_tokens: 10, completion_tokens: 3 } });
      response.end('data: [DONE]\n\n');
    });
  }

  /** Takes the replies of each agent, whose instruction starts "You are the NAME". A reply is text, calls, and functions to wait for. */
  play(script) {
    this.#script = script;
    this.#shown = {};
  }

  lastRequest(agent) {
    return this.#shown[agent].at(-1);
  }

  /** The conversation that an agent was last shown, a line for each message. */
  shown(agent) {
    return this.lastRequest(agent).messages.slice(1).map(line);
  }
}

export const call = (name, args) => ({ name, arguments: JSON.stringify(args) });

/** Writes a message of Chat Completions, or of AG-UI. */
export function line({ role, content, tool_calls, toolCalls = tool_calls ?? [] }) {
  return [`${role}:`, content, ...toolCalls.map((made) => `${made.function.name}(${made.function.arguments})`)].filter(Boolean).join(' ');
}
