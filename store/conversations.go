package store

import (
	"context"
	"strings"
)

// A run that is given no conversation has one that is named after it. Few are ever
// continued, so its context_id stays empty, and out of the index, until one is.
const ownConversation = "ctx-"

// Conversation returns the id of the run's conversation.
func (r *Run) Conversation() string {
	if r.ContextID != "" {
		return r.ContextID
	}
	return ownConversation + r.ID.String()
}

// openerOf returns the run that a conversation is named after, if it is.
func openerOf(conversation string) (run ID) {
	if text, isOwn := strings.CutPrefix(conversation, ownConversation); isOwn {
		run, _ = ParseID(text)
	}
	return run
}

// adoptOpener indexes the run that a new run's conversation is named after.
func (w *write) adoptOpener(r *Run) {
	if opener := openerOf(r.ContextID); !opener.IsZero() {
		w.statements = append(w.statements, Statement{
			SQL:  `UPDATE runs SET context_id = $2 WHERE id = $1 AND context_id = '' AND user_id = $3 AND agent_id = $4`,
			Args: []any{opener, r.ContextID, r.UserID, r.AgentID},
		})
	}
}

// EarlierInContext lists, newest first, the runs that the same user made of the
// same agent earlier in this run's conversation.
func (s *Store) EarlierInContext(ctx context.Context, run *Run, limit int) ([]*ID, error) {
	if run.ContextID == "" {
		return nil, nil
	}
	return readAll(ctx, s, idField, `SELECT id FROM runs
		WHERE context_id <> '' AND context_id = $1 AND user_id = $2 AND agent_id = $3 AND seq < (SELECT seq FROM runs WHERE id = $4)
		ORDER BY seq DESC LIMIT $5`, run.ContextID, run.UserID, run.AgentID, run.ID, limit)
}

// conversationSeqs selects, as found, a user's runs of an agent in a conversation. Rest may narrow those in the index.
func conversationSeqs(q *query, conversation string, user, agent ID, rest string) string {
	own := ` AND user_id = ` + q.arg(user) + ` AND agent_id = ` + q.arg(agent)
	return `SELECT seq AS found FROM (SELECT seq FROM runs WHERE context_id <> '' AND context_id = ` + q.arg(conversation) + own + rest + `) later
		UNION ALL SELECT seq FROM runs WHERE id = ` + q.arg(openerOf(conversation)) + ` AND context_id = ''` + own
}

// LatestInContext finds, without its request, a user's newest run of an agent in a conversation.
func (s *Store) LatestInContext(ctx context.Context, conversation string, user, agent ID) (*Run, error) {
	var q query
	latest := conversationSeqs(&q, conversation, user, agent, ` ORDER BY seq DESC LIMIT 1`)
	return readOne(ctx, s, runStateFields, selectRunState+` WHERE seq = (SELECT MAX(found) FROM (`+latest+`) latest)`, q.args...)
}
