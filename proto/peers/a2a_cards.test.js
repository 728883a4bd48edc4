// The A2A SDK reads Patchbay's cards, and verifies their signatures.
import assert from 'node:assert/strict';
import { describe, it } from 'node:test';
import { AgentCard, canonicalizeAgentCard, verifyAgentCardSignature } from '@a2a-js/sdk';
import { DefaultAgentCardResolver } from '@a2a-js/sdk/client';
import { cardUrl, CLIENTS, HTTP_JSON, JSON_RPC } from './support/a2a_clients.js';
import { serveAgents, VISITOR } from './support/served_agents.js';
import { SUITE } from './support/waiting.js';

describe('agent cards', SUITE, () => {
  const { patchbay } = serveAgents();

  const verify = verifyAgentCardSignature(async (kid, jku) => {
    assert.equal(jku, `${patchbay.url}/.well-known/jwks.json`);
    const { keys } = await (await fetch(jku)).json();
    return keys.find((key) => key.kid === kid);
  });
  const verifyDecoded = (card) => verify(AgentCard.toJSON(card));
  const fetchCard = async (slug, headers) => (await fetch(cardUrl(patchbay, slug), { headers })).json();
  const resolveCard = (slug) => new DefaultAgentCardResolver().resolve(cardUrl(patchbay, slug), '');

  it('describes the agent and its three interfaces', async () => {
    const card = await resolveCard('echo');
    const url = `${patchbay.url}/api/v1/a2a/agents/echo`;
    assert.deepEqual([card.name, card.description], ['Echo', 'Says it back.']);
    assert.deepEqual(
      card.supportedInterfaces.map((offer) => [offer.protocolBinding, offer.protocolVersion, offer.url]),
      [['JSONRPC', '1.0', url], ['HTTP+JSON', '1.0', url], ['JSONRPC', '0.3', url]],
    );
    const { scheme } = card.securitySchemes.openlinker_bearer;
    assert.deepEqual([scheme.$case, scheme.value.scheme], ['httpAuthSecurityScheme', 'Bearer']);
    assert.deepEqual(card.securityRequirements, [{ schemes: { openlinker_bearer: { list: ['agents:run', 'runs:read'] } } }]);
  });

  it('signs a public card, so that a change shows', async (t) => {
    const card = await fetchCard('echo');
    await verify(card);
    t.mock.method(console, 'debug', () => {}); // the SDK logs each bad signature
    await assert.rejects(verify({ ...card, name: 'Forged' }), /No valid signatures/);
  });

  it('signs a private card', async () => {
    const card = await fetchCard('diary', { Authorization: `Bearer ${patchbay.token}` });
    assert.equal(card.name, 'Diary');
    await verify(card);
  });

  // The verifier decodes its argument. Given a card that is decoded already, as the SDK's own client gives it,
  // it loses securitySchemes, and no signature of the whole card can fit. Once this test fails, drop verifyDecoded.
  it("needs a decoded card encoded again, for a fault of the SDK's", async () => {
    const card = await resolveCard('echo');
    assert.doesNotMatch(canonicalizeAgentCard(card), /securitySchemes/);
    await verifyDecoded(card);
  });

  for (const { name, connect } of CLIENTS) {
    it(`has examples in the extended card alone, by ${name}`, async () => {
      const { sdk } = await connect(patchbay, 'weather', VISITOR);
      assert.deepEqual((await sdk.getAgentCard()).skills[0].examples, ['{"city":"Oslo"}']);
      assert.deepEqual((await resolveCard('weather')).skills[0].examples, []);
    });
  }

  for (const { name, connect } of [JSON_RPC, HTTP_JSON]) {
    it(`signs the extended card, by ${name}`, async () => {
      const { sdk } = await connect(patchbay, 'weather', VISITOR);
      assert.equal((await sdk.getAgentCard({}, verifyDecoded)).name, 'weather');
    });
  }
});
