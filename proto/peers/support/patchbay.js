// Starts the binary under test, and speaks to it by its command line and its REST API.
import assert from 'node:assert/strict';
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, watch } from 'node:fs';
import { mkdir, mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { PATIENCE, within } from './waiting.js';

const binary = resolve(process.env.PATCHBAY_BINARY || fileURLToPath(new URL('../../../bin/patchbay', import.meta.url)));

// The developer's own settings, such as DATABASE_URL, must not reach the binary.
const bareEnvironment = { PATH: process.env.PATH };

export class Patchbay {
  /** Set by start. The token is the operator's, who owns the agents. */
  url;
  token;
  #folder;
  #process;
  #closed;

  /** Files are written beside the config, by their relative paths. */
  async start(config = '', files = {}) {
    assert.ok(existsSync(binary), `there is no ${binary}; run "make build", or set PATCHBAY_BINARY`);
    this.#folder = await mkdtemp(join(tmpdir(), 'patchbay-peers-'));
    for (const [name, content] of Object.entries({ 'config.toml': config, ...files })) {
      await mkdir(dirname(join(this.#folder, name)), { recursive: true });
      await writeFile(join(this.#folder, name), content);
    }

    const readyFile = join(this.#folder, 'ready.json');
    const watcher = watch(this.#folder);
    const ready = new Promise((done) => watcher.on('change', () => existsSync(readyFile) && done()));
    const args = ['serve', '--ephemeral', '--listen', '127.0.0.1:0', '--ready-file', readyFile, '--config', 'config.toml'];
    this.#process = spawn(binary, args, { cwd: this.#folder, env: bareEnvironment, stdio: ['ignore', 'ignore', 'pipe'] });
    process.once('exit', () => this.#process.kill()); // if a crash skips stop
    this.#closed = once(this.#process, 'close');
    let log = '';
    this.#process.stderr.on('data', (text) => (log += text));

    const exited = this.#closed.then(() => assert.fail(`the server exited:\n${log}`));
    await within('the ready file', Promise.race([ready, exited])).finally(() => watcher.close());
    ({ url: this.url, admin_token: this.token } = JSON.parse(await readFile(readyFile, 'utf8')));
  }

  async stop() {
    try {
      this.#process?.kill();
      await within('the server to stop', this.#closed);
    } finally {
      this.#process?.kill('SIGKILL');
      if (this.#folder) await rm(this.#folder, { recursive: true, force: true });
    }
  }

  /** Runs a command as the operator, whatever its exit code. */
  command(...args) {
    const env = { ...bareEnvironment, OPENLINKER_URL: this.url, OPENLINKER_USER_TOKEN: this.token };
    return new Promise((done) => {
      const finish = (error, stdout, stderr) => done({ code: error ? error.code : 0, stdout, stderr });
      execFile(binary, args, { cwd: this.#folder, env, timeout: PATIENCE }, finish).stdin.end();
    });
  }

  /** Returns what a command prints, which must succeed. */
  async output(...args) {
    const { code, stdout, stderr } = await this.command(...args);
    assert.equal(code, 0, `patchbay ${args.join(' ')}: ${stderr}`);
    return stdout;
  }

  async check(slug, ...args) {
    const { code, stdout } = await this.command('agent', 'check', slug, ...args, '--json');
    return { code, ...JSON.parse(stdout) };
  }

  async api(method, path, body, headers) {
    const response = await fetch(`${this.url}/api/v1${path}`, {
      method,
      headers: { Authorization: `Bearer ${this.token}`, 'Content-Type': 'application/json', ...headers },
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(PATIENCE),
    });
    const text = await response.text();
    assert.ok(response.ok, `${method} ${path}: ${response.status} ${text}`);
    return JSON.parse(text);
  }

  /** Returns the run once it has ended. */
  run(slug, input) {
    return this.api('POST', '/run', { agent_id: slug, input });
  }

  /** Returns the run's id at once. */
  async startRun(slug, input) {
    return (await this.api('POST', '/runs', { agent_id: slug, input })).run_id;
  }

  cancel(runId) {
    return this.api('POST', `/runs/${runId}/cancel`);
  }

  ended(runId) {
    return this.api('GET', `/runs/${runId}`, undefined, { Prefer: 'wait=5' });
  }

  /** Returns the payloads of a run's events of one type. */
  async events(runId, type) {
    const { items } = await this.api('GET', `/runs/${runId}/events`);
    return items.filter((event) => event.event_type === type).map((event) => event.payload);
  }
}

/** Returns a run's output, or fails with the run's error. */
export function outputOf(run) {
  assert.equal(run.status, 'success', `${run.status}: ${run.error_code}: ${run.error_message}`);
  return run.output;
}
