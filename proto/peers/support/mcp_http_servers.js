// The calculator over Streamable HTTP at /mcp, in the two ways that the SDK's examples serve it.
import { randomUUID } from 'node:crypto';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
import { isInitializeRequest } from '@modelcontextprotocol/sdk/types.js';
import { Listener } from './listener.js';
import { calculator } from './mcp_tools.js';

export class StatelessServer extends Listener {
  constructor({ json }) {
    super();
    this.app.post('/mcp', async (request, response) => {
      const server = calculator();
      const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined, enableJsonResponse: json });
      response.on('close', () => server.close());
      await server.connect(transport);
      await transport.handleRequest(request, response, request.body);
    });
  }
}

export class StatefulServer extends Listener {
  /** The status for an unknown session. The standard says 404, and many servers 400. */
  unknownSessionStatus = 404;
  sessionsOpened = 0;
  #transports = new Map();

  constructor() {
    super();
    this.app.all('/mcp', async (request, response) => {
      const id = request.get('Mcp-Session-Id');
      const transport = !id && isInitializeRequest(request.body) ? await this.#open() : this.#transports.get(id);
      if (transport) return transport.handleRequest(request, response, request.body);
      const error = { code: -32000, message: 'No valid session ID provided' };
      response.status(id ? this.unknownSessionStatus : 400).json({ jsonrpc: '2.0', error, id: null });
    });
  }

  async #open() {
    const transport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => this.#transports.set(id, transport),
    });
    await calculator().connect(transport);
    this.sessionsOpened++;
    return transport;
  }

  async expireSessions() {
    await Promise.all([...this.#transports.values()].map((transport) => transport.close()));
    this.#transports.clear();
  }

  /** To a client this is a restart. The port is kept, as another process could take it meanwhile. */
  async restart() {
    await this.hangUp();
    await this.expireSessions();
  }
}
