ALTER TABLE users ADD COLUMN deleted_at BIGINT NOT NULL DEFAULT 0;

-- An agent's disabled column is: retired OR owner_disabled.
ALTER TABLE agents ADD COLUMN retired          BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE agents ADD COLUMN owner_disabled   BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE agents ADD COLUMN visibility_hold  {text} NOT NULL DEFAULT '';
ALTER TABLE agents ADD COLUMN certification    {text} NOT NULL DEFAULT 'unreviewed';
ALTER TABLE agents ADD COLUMN rejection_reason {text} NOT NULL DEFAULT '';
ALTER TABLE agents ADD COLUMN certification_at BIGINT NOT NULL DEFAULT 0;

-- The actions of people, which are few among the events of runs.
CREATE INDEX audit_actions ON audit_events (seq) WHERE run_id IS NULL;

CREATE TABLE creator_approvals (
    seq        {seq},
    id         {blob} NOT NULL UNIQUE,
    agent_id   {blob} NOT NULL REFERENCES agents (id),
    owner_id   {blob} NOT NULL REFERENCES users (id),
    token_id   {blob},
    action     {text} NOT NULL,
    status     {text} NOT NULL,
    note       {text} NOT NULL,
    expires_at BIGINT NOT NULL,
    decided_at BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    payload    {blob} NOT NULL
);
CREATE INDEX creator_approvals_owner ON creator_approvals (owner_id, seq);
CREATE INDEX creator_approvals_pending ON creator_approvals (agent_id, expires_at) WHERE status = 'pending';
