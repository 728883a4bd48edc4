// A server with the agents that clients of both protocols call.
import { after, before } from 'node:test';
import { Endpoint } from './endpoint.js';
import { Patchbay } from './patchbay.js';

/** The token of a user who owns no agent. */
export const VISITOR = 'ol_user_0123456789abcdef0123456789abcdef';

export const WEATHER_SCHEMA = { type: 'object', required: ['city'], properties: { city: { type: 'string' } } };

const config = (endpoint) => `
egress.allow_loopback = true # for the visitor's push notifications

[users."visitor@example.com"]
password = "not-a-real-password"

[tokens.visitor]
value = "${VISITOR}"
user = "visitor@example.com"
scopes = ["agents:read", "agents:run", "runs:read", "runs:cancel"]

[agents.echo]
name = "Echo"
description = "Says it back."
visibility = "public"
mock = {}

[agents.weather]
description = "The forecast for a city."
visibility = "public"
input_schema = '${JSON.stringify(WEATHER_SCHEMA)}'
example = { city = "Oslo" }
mock.output = { celsius = -3 }

[agents.diary]
name = "Diary"
visibility = "private"
mock.output = { text = "Dear diary" }

[agents.broken]
visibility = "public"
mock.fail_first = 1000

[agents.held]
visibility = "public"
endpoint_url = "${endpoint.url}/held"

[agents.ask]
visibility = "public"
endpoint_url = "${endpoint.url}/ask"
`;

/** Runs the server for the length of the calling suite. */
export function serveAgents() {
  const [patchbay, endpoint] = [new Patchbay(), new Endpoint()];
  before(async () => {
    await endpoint.start();
    await patchbay.start(config(endpoint));
  });
  after(() => Promise.all([endpoint.stop(), patchbay.stop()]));
  return { patchbay, endpoint };
}
