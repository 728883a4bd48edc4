// The tools of the MCP server that Patchbay calls, over any transport.
import { once } from 'node:events';
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { z } from 'zod';

export const IMAGE = { type: 'image', mimeType: 'image/png', data: Buffer.from([0, 1, 254, 255]).toString('base64') };

const text = (words) => ({ content: [{ type: 'text', text: words }] });
export const structured = (value) => ({ ...text(JSON.stringify(value)), structuredContent: value });

// A test cannot look inside a stdio server, so it asks the witness tool. These outlive a stateless server's requests.
const facts = new Map();

function fact(name) {
  if (!facts.has(name)) {
    let happen;
    const happened = new Promise((resolve) => (happen = resolve));
    facts.set(name, { happen, happened });
  }
  return facts.get(name);
}

export function calculator() {
  const server = new McpServer({ name: 'calculator', version: '1.0.0' });
  server.registerTool(
    'add',
    { title: 'Add', description: 'Adds two numbers.', inputSchema: { a: z.number(), b: z.number() }, outputSchema: { sum: z.number() } },
    ({ a, b }) => structured({ sum: a + b }),
  );
  server.registerTool('greet', { inputSchema: { text: z.string() } }, (input) => text(`Hello, ${input.text}`));
  server.registerTool('plot', {}, () => ({ content: [...text('A dot').content, IMAGE] }));
  server.registerTool('divide_by_zero', {}, () => ({ ...text('That cannot be done'), isError: true }));
  server.registerTool('count', {}, async ({ _meta: { progressToken }, sendNotification }) => {
    for (const progress of [1, 2]) {
      await sendNotification({ method: 'notifications/progress', params: { progressToken, progress, total: 2, message: `Step ${progress}` } });
    }
    return text('Counted');
  });
  server.registerTool('hold', { inputSchema: { name: z.string() } }, async ({ name }, { signal }) => {
    fact(`${name} began`).happen();
    await once(signal, 'abort');
    fact(`${name} was aborted`).happen();
    return text('Too late');
  });
  server.registerTool('witness', { description: 'Answers once the fact is true.', inputSchema: { fact: z.string() } }, async (input) => {
    await fact(input.fact).happened;
    return text(input.fact);
  });
  return server;
}
