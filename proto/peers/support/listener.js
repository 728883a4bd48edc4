// An express app on a free loopback port, which remembers what it was sent.
import { EventEmitter, once } from 'node:events';
import express from 'express';
import { within } from './waiting.js';

export class Listener extends EventEmitter {
  app = express();
  /** Set by start. */
  url;
  /** The headers and the body of every request so far. */
  requests = [];
  #server;
  #sockets = new Set();

  constructor() {
    super();
    this.app.use(express.json({ type: ['json', '+json'] }), (request, _, proceed) => {
      this.requests.push({ url: request.url, headers: request.headers, body: request.body });
      proceed();
    });
  }

  async start() {
    this.#server = this.app.listen(0, '127.0.0.1');
    this.#server.on('connection', (socket) => this.#sockets.add(socket.on('close', () => this.#sockets.delete(socket))));
    await once(this.#server, 'listening');
    this.url = `http://127.0.0.1:${this.#server.address().port}`;
  }

  /** Waits until the other side has seen it. A request that crossed the close would rightly fail, as it may not be repeated. */
  async hangUp() {
    const closed = [...this.#sockets].map((socket) => new Promise((done) => socket.end().once('close', done)));
    await within('the other side to hang up', Promise.all(closed));
  }

  async stop() {
    if (!this.#server?.listening) return;
    await this.hangUp().finally(() => this.#server.close().closeAllConnections());
  }
}
