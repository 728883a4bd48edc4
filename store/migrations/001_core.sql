-- Each dialect fills in the types in braces. Ids are 16 bytes. Times are
-- microseconds since 1970, with 0 for never. Lists are ordered by seq, never by time.

CREATE TABLE instance (
    singleton INTEGER PRIMARY KEY CHECK (singleton = 1),
    id        {blob} NOT NULL,
    key_check {blob} NOT NULL,
    probes    BIGINT NOT NULL DEFAULT 0,
    -- The certificate authority of workers, once there is one.
    sealed_authority {blob}
);

CREATE TABLE users (
    seq              {seq},
    id               {blob} NOT NULL UNIQUE,
    version          BIGINT NOT NULL DEFAULT 0,
    email            {text} NOT NULL UNIQUE,
    display_name     {text} NOT NULL,
    folded_name      {text} NOT NULL,
    password_hash    {text} NOT NULL,
    session_version  BIGINT NOT NULL,
    is_operator      BOOLEAN NOT NULL,
    is_admin         BOOLEAN NOT NULL,
    is_creator       BOOLEAN NOT NULL,
    creator_verified BOOLEAN NOT NULL,
    declared         BOOLEAN NOT NULL,
    disabled_at      BIGINT NOT NULL,
    deleted_at       BIGINT NOT NULL DEFAULT 0,
    created_at       BIGINT NOT NULL,
    updated_at       BIGINT NOT NULL
);
CREATE UNIQUE INDEX users_operator ON users (is_operator) WHERE is_operator;

CREATE TABLE agents (
    seq                {seq},
    id                 {blob} NOT NULL UNIQUE,
    version            BIGINT NOT NULL DEFAULT 0,
    owner_id           {blob} NOT NULL REFERENCES users (id),
    slug               {text} NOT NULL UNIQUE,
    name               {text} NOT NULL,
    folded_name        {text} NOT NULL,
    description        {text} NOT NULL,
    folded_description {text} NOT NULL,
    tags               {text} NOT NULL,
    visibility         {text} NOT NULL,
    -- It is: retired OR owner_disabled.
    disabled           BOOLEAN NOT NULL,
    retired            BOOLEAN NOT NULL DEFAULT FALSE,
    owner_disabled     BOOLEAN NOT NULL DEFAULT FALSE,
    visibility_hold    {text} NOT NULL DEFAULT '',
    certification      {text} NOT NULL DEFAULT 'unreviewed',
    rejection_reason   {text} NOT NULL DEFAULT '',
    certification_at   BIGINT NOT NULL DEFAULT 0,
    declared           BOOLEAN NOT NULL,
    mode               {text} NOT NULL,
    mode_settings      {blob},
    endpoint_url       {text} NOT NULL,
    tool_name          {text} NOT NULL,
    endpoint_trusted   BOOLEAN NOT NULL,
    sealed_secrets     {blob},
    timeout_seconds    BIGINT NOT NULL,
    max_concurrency    BIGINT NOT NULL,
    max_attempts       BIGINT NOT NULL,
    retry_delay_ms     BIGINT NOT NULL,
    capability         {blob} NOT NULL,
    callable_by        {text} NOT NULL,
    created_at         BIGINT NOT NULL,
    updated_at         BIGINT NOT NULL
);
CREATE INDEX agents_owner ON agents (owner_id);

-- Apart from agents because every run updates it.
CREATE TABLE agent_health (
    agent_id        {blob} PRIMARY KEY REFERENCES agents (id),
    failures        BIGINT NOT NULL DEFAULT 0,
    successful_runs BIGINT NOT NULL DEFAULT 0,
    succeeded_at    BIGINT NOT NULL DEFAULT 0,
    failed_at       BIGINT NOT NULL DEFAULT 0,
    checked_at      BIGINT NOT NULL DEFAULT 0,
    check_error     {text} NOT NULL DEFAULT '',
    has_worker      BOOLEAN NOT NULL DEFAULT FALSE
) {clustered};

CREATE TABLE examples (
    seq             {seq},
    id              {blob} NOT NULL UNIQUE,
    agent_id        {blob} NOT NULL REFERENCES agents (id),
    title           {text} NOT NULL,
    input           {blob} NOT NULL,
    expected_output {blob},
    sort_order      BIGINT NOT NULL,
    created_at      BIGINT NOT NULL
);
CREATE INDEX examples_agent ON examples (agent_id);

CREATE TABLE alerts (
    seq          {seq},
    id           {blob} NOT NULL UNIQUE,
    agent_id     {blob} NOT NULL REFERENCES agents (id),
    type         {text} NOT NULL,
    availability {text} NOT NULL,
    failures     BIGINT NOT NULL,
    last_error   {text} NOT NULL,
    read_at      BIGINT NOT NULL,
    created_at   BIGINT NOT NULL,
    updated_at   BIGINT NOT NULL
);
CREATE INDEX alerts_agent ON alerts (agent_id);
CREATE UNIQUE INDEX alerts_unread ON alerts (agent_id, type) WHERE read_at = 0;

CREATE TABLE tokens (
    seq          {seq},
    id           {blob} NOT NULL UNIQUE,
    version      BIGINT NOT NULL DEFAULT 0,
    kind         {text} NOT NULL,
    user_id      {blob} NOT NULL REFERENCES users (id),
    agent_id     {blob} REFERENCES agents (id),
    name         {text} NOT NULL,
    folded_name  {text} NOT NULL,
    prefix       {text} NOT NULL,
    hash         {blob} NOT NULL UNIQUE,
    grants       {blob} NOT NULL,
    declared     BOOLEAN NOT NULL,
    expires_at   BIGINT NOT NULL,
    redeemed_at  BIGINT NOT NULL,
    revoked_at   BIGINT NOT NULL,
    last_used_at BIGINT NOT NULL,
    created_at   BIGINT NOT NULL,
    updated_at   BIGINT NOT NULL
);
CREATE INDEX tokens_user ON tokens (user_id, kind);

-- The run tables have no foreign keys: users and agents are never deleted, and each
-- key would cost a look-up for every run.
CREATE TABLE runs (
    seq              {seq},
    id               {blob} NOT NULL UNIQUE,
    user_id          {blob} NOT NULL,
    agent_id         {blob} NOT NULL,
    parent_id        {blob},
    delegated        BOOLEAN NOT NULL,
    replay_of        {blob},
    -- Both are null in a task's first run, whose id is the task's.
    task_id          {blob},
    reply_to         {blob},
    -- Empty while the task's state follows from status.
    task_state       {text} NOT NULL DEFAULT '',
    mode             {text} NOT NULL,
    source           {text} NOT NULL,
    status           {text} NOT NULL,
    dispatch_state   {text} NOT NULL,
    attempts         INTEGER NOT NULL,
    max_attempts     INTEGER NOT NULL,
    attempt_id       {blob},
    transport        {text} NOT NULL DEFAULT '',
    transport_reason {text} NOT NULL DEFAULT '',
    last_sequence    INTEGER NOT NULL,
    started_sequence INTEGER NOT NULL,
    -- Set once it has a callback.
    watched          BOOLEAN NOT NULL DEFAULT FALSE,
    created_at       BIGINT NOT NULL,
    started_at       BIGINT NOT NULL,
    next_attempt_at  BIGINT NOT NULL DEFAULT 0,
    finished_at      BIGINT NOT NULL DEFAULT 0,
    duration_ms      BIGINT NOT NULL DEFAULT 0,
    error_code       {text} NOT NULL DEFAULT '',
    error_message    {text} NOT NULL DEFAULT '',
    result_id        {blob},
    cancel_state     {text} NOT NULL DEFAULT '',
    cancel_state_at  BIGINT NOT NULL DEFAULT 0,
    input_tokens     BIGINT NOT NULL DEFAULT 0,
    output_tokens    BIGINT NOT NULL DEFAULT 0,
    reasoning_tokens BIGINT NOT NULL DEFAULT 0,
    context_id       {text} NOT NULL,
    context          {blob},
    output           {blob} -- last, so that SQLite reaches the other columns without reading it
);
-- One range for each bucket of run_counts. It serves every list, and recovery.
CREATE INDEX runs_bucket ON runs (status, user_id, agent_id, source, seq);
CREATE INDEX runs_context ON runs (context_id, user_id, agent_id, seq) WHERE context_id <> '';
CREATE INDEX runs_parent ON runs (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX runs_replay ON runs (replay_of) WHERE replay_of IS NOT NULL;
CREATE INDEX runs_task ON runs (task_id, seq) WHERE task_id IS NOT NULL;
CREATE INDEX runs_task_state ON runs (user_id, agent_id, task_state, seq) WHERE task_state <> '';
CREATE INDEX runs_dead ON runs (seq) WHERE dispatch_state = 'dead_letter';
CREATE INDEX runs_stopping ON runs (seq) WHERE cancel_state = 'requested' OR cancel_state = 'delivered' OR cancel_state = 'stopping';

-- Apart from runs so that a change of state does not rewrite a large input.
CREATE TABLE run_requests (
    run_seq     {key} PRIMARY KEY,
    key_hash    {blob},
    fingerprint {blob},
    protocol    {text} NOT NULL,
    method      {text} NOT NULL,
    metadata    {blob},
    message     {blob},
    input       {blob} NOT NULL
);
CREATE UNIQUE INDEX run_requests_key ON run_requests (key_hash) WHERE key_hash IS NOT NULL;

-- A run's created, started and terminal events follow from its row, and are not here.
CREATE TABLE run_events (
    run_seq    BIGINT NOT NULL,
    sequence   INTEGER NOT NULL,
    type       {text} NOT NULL,
    created_at BIGINT NOT NULL,
    -- A worker's own names for the event, by which a repeat is known.
    attempt    INTEGER NOT NULL DEFAULT 0,
    client_id  {blob},
    client_seq BIGINT NOT NULL DEFAULT 0,
    payload    {blob} NOT NULL,
    PRIMARY KEY (run_seq, sequence)
) {clustered};

CREATE TABLE run_counts (
    user_id  {blob} NOT NULL,
    agent_id {blob} NOT NULL,
    status   {text} NOT NULL,
    source   {text} NOT NULL,
    month    INTEGER NOT NULL,
    runs     BIGINT NOT NULL,
    PRIMARY KEY (user_id, agent_id, status, source, month)
) {clustered};
CREATE INDEX run_counts_agent ON run_counts (agent_id);

-- The runs whose payloads are to be erased after their end, and have not been.
CREATE TABLE transient_runs (
    run_id {blob} PRIMARY KEY
) {clustered};

CREATE TABLE approvals (
    seq         {seq},
    id          {blob} NOT NULL UNIQUE,
    run_id      {blob} NOT NULL,
    user_id     {blob} NOT NULL,
    agent_id    {blob} NOT NULL,
    call_id     {blob} NOT NULL,
    subagent_id {blob},
    tool        {text} NOT NULL,
    status      {text} NOT NULL,
    reason      {text} NOT NULL,
    answer_key  {text} NOT NULL,
    created_at  BIGINT NOT NULL,
    expires_at  BIGINT NOT NULL,
    answered_at BIGINT NOT NULL,
    arguments   {blob} NOT NULL
);
CREATE INDEX approvals_run ON approvals (run_id);
CREATE INDEX approvals_user ON approvals (user_id, status, seq);

-- What a run goes on from after its approvals. It is deleted when the run ends.
CREATE TABLE checkpoints (
    run_id   {blob} PRIMARY KEY,
    spent_ms BIGINT NOT NULL,
    state    {blob} NOT NULL
);

-- Only ever added to.
CREATE TABLE audit_events (
    seq          {seq},
    run_id       {blob},
    lifecycle_id {blob} NOT NULL,
    user_id      {blob},
    agent_id     {blob},
    type         {text} NOT NULL,
    created_at   BIGINT NOT NULL,
    details      {blob} NOT NULL
);
CREATE UNIQUE INDEX audit_events_once ON audit_events (run_id, lifecycle_id, type);
-- The actions of people, which are few among the events of runs.
CREATE INDEX audit_actions ON audit_events (seq) WHERE run_id IS NULL;

-- The runs that have an open lifecycle, so that a start need not search the trail for them.
CREATE TABLE audit_open (
    run_id {blob} PRIMARY KEY
) {clustered};

-- A receiver: an A2A task's, a run's callback, or a user's delivery target.
CREATE TABLE subscriptions (
    seq            {seq},
    id             {blob} NOT NULL UNIQUE,
    version        BIGINT NOT NULL DEFAULT 0,
    kind           {text} NOT NULL,
    -- At most one of these three says what it follows: a task, a run, or all of a user's runs.
    task_id        {blob},
    run_id         {blob},
    default_for    {blob} UNIQUE,
    user_id        {blob} NOT NULL,
    token_id       {blob},
    name           {text} NOT NULL,
    url            {text} NOT NULL,
    lane           {text} NOT NULL,
    url_trusted    BOOLEAN NOT NULL,
    sealed_secrets {blob},
    -- Each with a space on both sides.
    event_types    {text} NOT NULL DEFAULT '',
    status         {text} NOT NULL DEFAULT 'active',
    failures       INTEGER NOT NULL DEFAULT 0,
    declared       BOOLEAN NOT NULL DEFAULT FALSE,
    created_at     BIGINT NOT NULL DEFAULT 0,
    updated_at     BIGINT NOT NULL DEFAULT 0
);
CREATE UNIQUE INDEX subscriptions_task ON subscriptions (task_id, name);
CREATE INDEX subscriptions_run ON subscriptions (run_id);
CREATE INDEX subscriptions_user ON subscriptions (user_id, kind, seq);
CREATE INDEX subscriptions_declared ON subscriptions (seq) WHERE declared;

-- The outbox. A delivery's body is made from its run each time that it is sent.
CREATE TABLE deliveries (
    seq             {seq},
    subscription_id {blob} NOT NULL,
    -- These three are the subscription's, so that a lane's backlog can be stepped over, and a user's deliveries listed.
    lane            {text} NOT NULL,
    kind            {text} NOT NULL,
    user_id         {blob} NOT NULL,
    run_id          {blob} NOT NULL,
    event           {text} NOT NULL,
    occasion        BIGINT NOT NULL,
    status          {text} NOT NULL DEFAULT 'pending',
    attempts        INTEGER NOT NULL DEFAULT 0,
    last_chance     BOOLEAN NOT NULL DEFAULT FALSE,
    next_attempt_at BIGINT NOT NULL DEFAULT 0,
    last_url        {text} NOT NULL DEFAULT '',
    last_answer     INTEGER NOT NULL DEFAULT 0,
    last_error      {text} NOT NULL DEFAULT '',
    created_at      BIGINT NOT NULL,
    updated_at      BIGINT NOT NULL
);
CREATE UNIQUE INDEX deliveries_once ON deliveries (subscription_id, run_id, event, occasion);
CREATE INDEX deliveries_due ON deliveries (lane, next_attempt_at, seq) WHERE status = 'pending';
CREATE INDEX deliveries_run ON deliveries (run_id, seq);
CREATE INDEX deliveries_user ON deliveries (user_id, seq);

-- The attempts that workers have confirmed. Offers and leases are in memory.
CREATE TABLE run_attempts (
    run_id      {blob} NOT NULL,
    number      INTEGER NOT NULL,
    id          {blob} NOT NULL,
    lease_id    {blob} NOT NULL,
    fence       BIGINT NOT NULL,
    node_id     {blob} NOT NULL,
    worker_id   {text} NOT NULL,
    session_id  {blob} NOT NULL,
    token_id    {blob} NOT NULL,
    deadline_at BIGINT NOT NULL,
    result_id   {blob},
    result_hash {blob},
    PRIMARY KEY (run_id, number)
) {clustered};

-- A node is a machine that runs workers. It is bound to one token, for good.
CREATE TABLE nodes (
    seq             {seq},
    id              {blob} NOT NULL UNIQUE,
    version         BIGINT NOT NULL DEFAULT 0,
    token_id        {blob} UNIQUE REFERENCES tokens (id),
    key_thumbprint  {blob} UNIQUE,
    display_name    {text} NOT NULL,
    node_version    {text} NOT NULL,
    contract_digest {text} NOT NULL,
    features        {blob} NOT NULL,
    capacity        BIGINT NOT NULL,
    revoke_reason   {text} NOT NULL,
    last_seen_at    BIGINT NOT NULL,
    draining_at     BIGINT NOT NULL,
    revoked_at      BIGINT NOT NULL,
    created_at      BIGINT NOT NULL,
    updated_at      BIGINT NOT NULL
);

-- Each worker's latest session.
CREATE TABLE worker_sessions (
    node_id          {blob} NOT NULL REFERENCES nodes (id),
    worker_id        {text} NOT NULL,
    id               {blob} NOT NULL UNIQUE,
    epoch            BIGINT NOT NULL,
    attachment_id    {blob} NOT NULL UNIQUE,
    status           {text} NOT NULL,
    transport        {text} NOT NULL,
    transport_reason {text} NOT NULL,
    capacity         BIGINT NOT NULL,
    at_most_once     BOOLEAN NOT NULL,
    drain_deadline   BIGINT NOT NULL,
    drain_reason     {text} NOT NULL,
    PRIMARY KEY (node_id, worker_id)
);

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
