package rest

import (
	"cmp"
	"net/http"

	"patchbay/app/access"
	"patchbay/app/benchmark"
	"patchbay/proto/route"
	"patchbay/store"
)

// Benchmarks is the part of the API that tests agents' skills.
type Benchmarks struct{ Service *benchmark.Service }

// Routes returns its rows of the route table.
func (b Benchmarks) Routes() []route.Route {
	const own = Prefix + "/creator/agents/{id}"
	return []route.Route{
		{Method: "GET", Path: Prefix + "/benchmark/status", Needs: route.Anyone, Handle: b.status},
		{Method: "POST", Path: own + "/benchmarks", Needs: access.Session, Handle: withID(b.start)},
		{Method: "GET", Path: own + "/benchmarks/{batch}", Needs: access.Session, Handle: withID(b.get)},
		{Method: "GET", Path: own + "/skill-scores", Needs: access.Session, Handle: withID(b.ownScores)},
		{Method: "GET", Path: Prefix + "/agents/{slug}/skill-scores", Needs: route.Anyone, Handle: b.publicScores},
	}
}

func (b Benchmarks) status(c *route.Call) error {
	var reasons []string
	if b.Service.Judge == nil {
		reasons = append(reasons, "llm_not_configured")
	}
	return c.JSON(http.StatusOK, object{"can_run": reasons == nil, "reasons": reasons})
}

func (b Benchmarks) start(c *route.Call, agent store.ID) error {
	var body benchmark.Request
	if err := c.Decode(&body); err != nil {
		return err
	}
	id, err := b.Service.Start(c.Context(), c.Caller, agent, body)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusAccepted, object{"batch_id": id, "skill_id": body.SkillID, "status": store.Running})
}

func (b Benchmarks) get(c *route.Call, agent store.ID) error {
	id, idErr := c.ID(1)
	patience, err := preferredWait(c)
	if err = cmp.Or(idErr, err); err != nil {
		return err
	}
	batch, err := b.Service.Get(c.Context(), c.Caller, agent, id, patience)
	return send(c, http.StatusOK, batchView, batch, err)
}

func (b Benchmarks) ownScores(c *route.Call, agent store.ID) error {
	latest, err := b.Service.OwnScores(c.Context(), c.Caller, agent)
	return send(c, http.StatusOK, scoresView, latest, err)
}

func (b Benchmarks) publicScores(c *route.Call) error {
	latest, err := b.Service.PublicScores(c.Context(), c.Param(0))
	return send(c, http.StatusOK, scoresView, latest, err)
}

// verdictView is what a batch and a score both show.
func verdictView(b *store.Benchmark) object {
	mean, passed := benchmark.Tally(b)
	view := object{
		"skill_id": b.SkillID, "status": b.Status, "custom_cases": b.Custom, "pass_count": passed, "total_count": len(b.Results), "updated_at": b.UpdatedAt,
	}
	if b.Status != store.Running {
		view["average_score"] = mean
	}
	if b.Status == store.Verified {
		view["verified_at"] = b.UpdatedAt
	}
	return view
}

func batchView(b *store.Benchmark) object {
	view := verdictView(b)
	view["batch_id"], view["agent_id"], view["items"] = b.ID, b.AgentID, b.Results
	return view
}

func scoresView(latest []*store.Benchmark) object {
	return object{"items": viewAll(latest, func(b *store.Benchmark) object {
		view := verdictView(b)
		if view["last_batch_id"] = b.ID; b.Status == store.Running {
			view["status"] = "pending"
		}
		return view
	})}
}
