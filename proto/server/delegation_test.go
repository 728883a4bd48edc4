package server_test

import (
	"testing"

	"github.com/tidwall/gjson"

	"patchbay/app/dispatch"
	"patchbay/app/run"
	"patchbay/store"
)

// delegate returns the child's id, or the refusal's code.
func (h *hand) delegate(o *dispatch.Offer, agent, key string) string {
	child, err := h.client.Delegate(h.t.Context(), o.Authority, run.Delegation{Agent: agent, Input: []byte(`{"q":1}`), Reason: "why", IdempotencyKey: key}, false)
	if err != nil {
		return code(err)
	}
	return child.RunID.String()
}

// executing returns a worker of a new agent of the owner's, in the middle of a run of the user's.
func executing(owner, user caller) (*hand, *dispatch.Offer) {
	agent := owner.workerAgent(obj{"visibility": "public"})
	w := owner.hire(agent, 2).attach(dispatch.WebSocket)
	user.startRun(agent, obj{})
	return w, w.take()
}

func TestTheProofMatchesTheContractsCheckValue(t *testing.T) {
	authority := dispatch.Authority{Token: "ol_inv_v2.a.b.c", Envelope: "ol_ctx_v2.a.b.c"}
	equal(t, authority.Proof("/api/v1/agent-runtime/call-agent", "k", []byte("{}")), "qKexKvCfF2oVUy6L6GtkO_2BjRfc6IOKbRXLj1jLf6I")
}

func TestAChildIsTheCallersAndTheRightToStartItIsTheOwners(t *testing.T) {
	s := start(t)
	owner, user := s.member(), s.member()
	w, o := executing(owner, user)
	parent := o.Attempt.RunID.String()
	owners := owner.addAgent(obj{"slug": "owners"})

	child := w.delegate(o, "owners", "key")
	equal(t, w.delegate(o, owners, "key"), child)
	user.ended(child).is(200, "parent_run_id", parent, "caller_agent_id", o.Attempt.AgentID.String(),
		"output.a2a_parent_task_id", parent, "output.a2a_root_context_id", "ctx-"+parent, "a2a_context.source", "agent_delegation")
	equal(t, w.event(o, 1), "") // its sequence has moved on without it
	equal(t, user.eventTypes(parent), "[created,dispatch.pending,child.created,child.completed,message.delta]")
	user.get("/runs/"+parent+"/children").is(200, "items.#.[child_run_id,target_agent_slug,reason,status]", `[["`+child+`","owners","why","success"]]`)
	user.get("/a2a/parents").is(200, "total", "1", "items.0.successful_child_count", "1", "items.0.active_agent_token_count", "0")
	owner.get("/a2a/parents").is(200, "total", "0")

	public := func(c caller, policy string) string {
		id := c.addAgent(obj{"visibility": "public"})
		c.do("PUT", "/creator/agents/"+id+"/a2a-policy", obj{"callable_by": policy}).is(200)
		c.get("/creator/agents/"+id+"/a2a-policy").is(200, "callable_by", policy)
		return id
	}
	equal(t, w.delegate(o, public(owner, "same_creator"), "key"), "IDEMPOTENCY_KEY_REUSED")
	for target, want := range map[string]string{
		user.addAgent(nil): "NOT_FOUND", nobody: "NOT_FOUND", public(user, "same_creator"): "PERMISSION_DENIED", public(owner, "private"): "PERMISSION_DENIED",
		o.Attempt.AgentID.String(): "VALIDATION_FAILED", owner.workerAgent(nil): "CONFLICT",
	} {
		equal(t, w.delegate(o, target, unique()), want)
	}
	user.get("/runs").is(200, "total", "2")
}

func TestDelegationNeedsALiveAttemptAndItsOwnAuthority(t *testing.T) {
	s := start(t)
	w, o := executing(s.caller, s.caller)
	s.startRun(o.Attempt.AgentID.String(), obj{})
	unconfirmed := w.offer()
	equal(t, w.delegate(unconfirmed, "echo", "k"), "STALE_LEASE")
	mixed, forged := *o, *o
	mixed.Envelope, forged.Token = unconfirmed.Envelope, o.Token+"x"
	equal(t, w.delegate(&mixed, "echo", "k")+w.delegate(&forged, "echo", "k"), "UNAUTHORIZEDUNAUTHORIZED")
	s.as(o.Token).with("OpenLinker-Invocation-Context", o.Envelope).with("Idempotency-Key", "k").
		with("OpenLinker-Invocation-Proof", o.Proof("/api/v1/agent-runtime/call-agent", "k", []byte(`{}`))).
		post("/agent-runtime/call-agent", obj{"target_agent_id": "echo", "input": obj{}}).is(401)

	equal(t, w.ack(unconfirmed)+w.finish(unconfirmed, 0, `{}`)+w.delegate(unconfirmed, "echo", "k"), "successRUN_ALREADY_TERMINAL")
	s.do("DELETE", "/creator/agent-tokens/"+w.tokenID, nil).is(204)
	equal(t, w.delegate(o, "echo", "k"), "PERMISSION_DENIED")
	s.get("/call-records?agent=echo").is(200, "total", "0")
}

func TestAChainIsBoundedAndIsCanceledWithItsRoot(t *testing.T) {
	s := start(t)
	w, o := executing(s.caller, s.caller)
	root := o
	e, _, aborted := heldEndpoint(t)
	runs := []string{w.delegate(o, s.addAgent(obj{"endpoint_url": e.url}), "http")}
	<-e.calls
	for range 8 {
		agent := s.workerAgent(nil)
		next := s.hire(agent, 1).attach(dispatch.WebSocket)
		runs = append(runs, w.delegate(o, agent, "k"))
		w, o = next, next.take()
		equal(t, gjson.GetBytes(o.Metadata, "a2a.root_context_id").String(), "ctx-"+root.Attempt.RunID.String())
		equal(t, w.delegate(o, root.Attempt.AgentID.String(), "cycle"), "VALIDATION_FAILED")
	}
	equal(t, w.delegate(o, "echo", "too deep"), "VALIDATION_FAILED")
	s.get(pathOf(root)+"/children").is(200, "items.1.children.0.children.0.child_run_id", runs[3])

	s.post(pathOf(root)+"/cancel", nil).is(200)
	for _, run := range runs {
		s.get("/runs/"+run).is(200, "status", store.Canceled)
	}
	<-aborted
	pushed, _ := w.pushed()
	equal(t, pushed.(*dispatch.Cancel).About, o.About)
	equal(t, w.delegate(o, "echo", "late"), "RUN_CANCEL_REQUESTED")
}
