-- The skills that admins have added. The built-in ones are in the program.
CREATE TABLE skills (
    seq         {seq},
    id          {text} NOT NULL UNIQUE,
    category    {text} NOT NULL,
    name        {text} NOT NULL,
    description {text} NOT NULL
);

CREATE TABLE agent_skills (
    agent_id {blob} NOT NULL REFERENCES agents (id),
    skill_id {text} NOT NULL,
    PRIMARY KEY (agent_id, skill_id)
) {clustered};
CREATE INDEX agent_skills_skill ON agent_skills (skill_id);

CREATE TABLE skill_proposals (
    seq              {seq},
    id               {blob} NOT NULL UNIQUE,
    version          BIGINT NOT NULL DEFAULT 0,
    user_id          {blob} NOT NULL REFERENCES users (id),
    agent_id         {blob} REFERENCES agents (id),
    skill_id         {text} NOT NULL,
    category         {text} NOT NULL,
    name             {text} NOT NULL,
    folded_name      {text} NOT NULL,
    description      {text} NOT NULL,
    source           {text} NOT NULL,
    status           {text} NOT NULL,
    matched_skill_id {text} NOT NULL,
    reason           {text} NOT NULL,
    created_at       BIGINT NOT NULL,
    updated_at       BIGINT NOT NULL
);
CREATE UNIQUE INDEX skill_proposals_once ON skill_proposals (user_id, skill_id);

CREATE TABLE benchmarks (
    seq        {seq},
    id         {blob} NOT NULL UNIQUE,
    agent_id   {blob} NOT NULL REFERENCES agents (id),
    skill_id   {text} NOT NULL,
    custom     BOOLEAN NOT NULL,
    status     {text} NOT NULL,
    updated_at BIGINT NOT NULL,
    results    {blob} NOT NULL
);
CREATE INDEX benchmarks_agent ON benchmarks (agent_id, skill_id, seq);
CREATE UNIQUE INDEX benchmarks_running ON benchmarks (agent_id, skill_id) WHERE status = 'running';

-- A task's status is not stored: it follows from its agents and its runs.
CREATE TABLE private_tasks (
    seq             {seq},
    id              {blob} NOT NULL UNIQUE,
    user_id         {blob} NOT NULL REFERENCES users (id),
    query           {text} NOT NULL,
    folded_query    {text} NOT NULL,
    skills          {text} NOT NULL,
    wanted_skills   {text} NOT NULL,
    tools           {text} NOT NULL,
    chosen_agent_id {blob} REFERENCES agents (id),
    chosen_at       BIGINT NOT NULL,
    created_at      BIGINT NOT NULL
);
CREATE INDEX private_tasks_user ON private_tasks (user_id, seq);
CREATE INDEX private_tasks_chosen ON private_tasks (chosen_agent_id);

CREATE TABLE recommendations (
    task_id  {blob} NOT NULL REFERENCES private_tasks (id),
    place    INTEGER NOT NULL,
    agent_id {blob} NOT NULL REFERENCES agents (id),
    PRIMARY KEY (task_id, place)
) {clustered};
CREATE INDEX recommendations_agent ON recommendations (agent_id);

CREATE TABLE private_task_runs (
    task_id {blob} NOT NULL,
    run_id  {blob} NOT NULL,
    PRIMARY KEY (task_id, run_id)
) {clustered};
