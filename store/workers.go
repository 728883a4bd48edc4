package store

import "context"

// NodesChanged covers every node.
func NodesChanged() Topic { return Topic{Kind: "nodes"} }

// Node is a machine that runs workers.
type Node struct {
	ID ID
	// TokenID is unset until a node that an operator registered first says hello.
	TokenID ID
	// KeyThumbprint is the SHA-256 of its certificate's public key, or nil if it has none.
	KeyThumbprint                        []byte
	DisplayName, Version, ContractDigest string
	Features                             []string
	Capacity                             int
	RevokeReason                         string

	LastSeenAt, DrainingAt, RevokedAt, CreatedAt, UpdatedAt Time
}

var nodes = table[Node]{
	name: "nodes",
	columns: `id, token_id, key_thumbprint, display_name, node_version, contract_digest, features, capacity, revoke_reason,
		last_seen_at, draining_at, revoked_at, created_at, updated_at`,
	fields: func(n *Node) []any {
		return []any{&n.ID, &n.TokenID, &n.KeyThumbprint, &n.DisplayName, &n.Version, &n.ContractDigest, asJSON{&n.Features},
			&n.Capacity, &n.RevokeReason, &n.LastSeenAt, &n.DrainingAt, &n.RevokedAt, &n.CreatedAt, &n.UpdatedAt}
	},
	topics: []Topic{NodesChanged()},
}

// CreateNode returns ErrDuplicate if its id, token or key is another node's.
func (s *Store) CreateNode(node *Node, events ...*AuditEvent) error {
	return s.commit(append(auditing(events), nodes.insert(node)))
}

// UpdateNode applies change atomically. It may call change more than once.
func (s *Store) UpdateNode(ctx context.Context, id ID, change func(*Node) error, events ...*AuditEvent) (*Node, error) {
	return nodes.audited(events).modify(ctx, s, id, change)
}

// Node finds a node by id.
func (s *Store) Node(ctx context.Context, id ID) (*Node, error) {
	return nodes.get(ctx, s, `id = $1`, id)
}

// NodeByToken finds the node that a token is bound to.
func (s *Store) NodeByToken(ctx context.Context, token ID) (*Node, error) {
	return nodes.get(ctx, s, `token_id = $1`, token)
}

// NodeByKey finds the node that has a key.
func (s *Store) NodeByKey(ctx context.Context, thumbprint []byte) (*Node, error) {
	return nodes.get(ctx, s, `key_thumbprint = $1`, thumbprint)
}

// Nodes lists nodes, newest first.
func (s *Store) Nodes(ctx context.Context, page Page) (List[Node], error) {
	return readPage(ctx, s, nodes.fields, nodes.columns, nodes.name, query{}, `seq DESC`, page)
}

// The statuses of a session. A socket's end is not stored: a socket cannot outlive the server.
const (
	SessionAttached = "attached"
	SessionOffline  = "offline"
	SessionClosed   = "closed"
)

// Session is one life of a worker's process. Each hello gives it a new attachment.
type Session struct {
	NodeID                             ID
	WorkerID                           string
	ID                                 ID
	Epoch                              int64
	AttachmentID                       ID
	Status, Transport, TransportReason string
	Capacity                           int
	// AtMostOnce means that the worker's runs get one attempt, unless their agent asks for more.
	AtMostOnce bool
	// DrainReason is empty unless the worker has asked for no more work.
	DrainDeadline Time
	DrainReason   string
}

var sessions = table[Session]{
	name: "worker_sessions",
	columns: `node_id, worker_id, id, epoch, attachment_id, status, transport, transport_reason, capacity, at_most_once,
		drain_deadline, drain_reason`,
	fields: func(s *Session) []any {
		return []any{&s.NodeID, &s.WorkerID, &s.ID, &s.Epoch, &s.AttachmentID, &s.Status, &s.Transport, &s.TransportReason,
			&s.Capacity, &s.AtMostOnce, &s.DrainDeadline, &s.DrainReason}
	},
}

// SaveSession makes this its worker's latest session. It returns ErrDuplicate if its id is another worker's.
func (s *Store) SaveSession(session Session) error {
	return s.commit([]Statement{
		{SQL: `DELETE FROM worker_sessions WHERE node_id = $1 AND worker_id = $2`, Args: []any{session.NodeID, session.WorkerID}},
		sessions.insert(&session),
	})
}

// LatestSession finds a worker's latest session.
func (s *Store) LatestSession(ctx context.Context, node ID, worker string) (*Session, error) {
	return sessions.get(ctx, s, `node_id = $1 AND worker_id = $2`, node, worker)
}

// AttachedSessions lists the sessions of a node whose last word was a hello.
func (s *Store) AttachedSessions(ctx context.Context, node ID) ([]*Session, error) {
	return sessions.all(ctx, s, `node_id = $1 AND status = 'attached'`, node)
}

// SetHasWorker records whether an agent has a worker attached, which its availability follows.
func (s *Store) SetHasWorker(agent ID, has bool) error {
	return s.commit([]Statement{{SQL: `UPDATE agent_health SET has_worker = $2 WHERE agent_id = $1`, Args: []any{agent, has}}})
}

// ForgetWorkers clears what only the process that held the workers could keep true.
func (s *Store) ForgetWorkers(at Time) error {
	return s.commit([]Statement{
		{SQL: `UPDATE agent_health SET has_worker = FALSE WHERE has_worker`},
		{SQL: `UPDATE runs SET cancel_state = 'unconfirmed', cancel_state_at = $1
			WHERE cancel_state = 'requested' OR cancel_state = 'delivered' OR cancel_state = 'stopping'`, Args: []any{at}},
	})
}

// Attempt is an offer that a worker has confirmed.
type Attempt struct {
	Number             int
	ID, LeaseID        ID
	Fence              int64
	NodeID             ID
	WorkerID           string
	SessionID, TokenID ID
	DeadlineAt         Time
	// These are unset until it has a result.
	ResultID   ID
	ResultHash []byte
}

const attemptColumns = `number, id, lease_id, fence, node_id, worker_id, session_id, token_id, deadline_at, result_id, result_hash`

func attemptFields(a *Attempt) []any {
	return []any{&a.Number, &a.ID, &a.LeaseID, &a.Fence, &a.NodeID, &a.WorkerID, &a.SessionID, &a.TokenID, &a.DeadlineAt, &a.ResultID, &a.ResultHash}
}

func (w *write) saveAttempt(run ID, a *Attempt) {
	switch {
	case a == nil:
	case a.ResultID.IsZero():
		w.statements = append(w.statements, Statement{
			SQL:  `INSERT INTO run_attempts (` + attemptColumns + `, run_id) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)`,
			Args: append(attemptFields(a), run),
		})
	default:
		w.statements = append(w.statements, Statement{
			SQL:  `UPDATE run_attempts SET result_id = $3, result_hash = $4 WHERE run_id = $1 AND number = $2 AND result_id IS NULL`,
			Args: []any{run, a.Number, a.ResultID, a.ResultHash}, MustMatch: true,
		})
	}
}

// Attempts lists the attempts that workers have made at a run, oldest first.
func (s *Store) Attempts(ctx context.Context, run ID) ([]*Attempt, error) {
	return readAll(ctx, s, attemptFields, `SELECT `+attemptColumns+` FROM run_attempts WHERE run_id = $1 ORDER BY number`, run)
}
