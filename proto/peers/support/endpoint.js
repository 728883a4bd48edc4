// An HTTP agent that a test plays step by step, and a receiver of push notifications.
import { once } from 'node:events';
import { Listener } from './listener.js';
import { within } from './waiting.js';

/**
 * POST /held emits "call", and answers as the test says.
 * POST /ask asks "Which city?", unless the input's text names Oslo.
 * POST /push/NAME emits "push/NAME".
 */
export class Endpoint extends Listener {
  constructor() {
    super();
    this.app.post('/held', (request, response) => {
      const closed = once(response, 'close');
      const line = (value) => `${JSON.stringify(value)}\n`;
      response.type('application/x-ndjson');
      this.emit('call', {
        runId: request.body.run_id,
        say: (text) => response.write(line({ text })),
        finish: (output) => response.end(line({ output })),
        aborted: () => within('the call to be aborted', closed),
      });
    });
    this.app.post('/ask', (request, response) => {
      const question = { a2a: { state: 'input_required', status_message: 'Which city?' } };
      response.json({ output: request.body.input.text === 'Oslo' ? { text: 'Snow in Oslo' } : question });
    });
    this.app.post('/push/:name', ({ params, headers, body }, response) => {
      response.end();
      this.emit(`push/${params.name}`, { headers, body });
    });
  }
}
