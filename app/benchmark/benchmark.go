// Package benchmark tests an agent's skill: it puts cases to the agent, and has a model grade the outputs.
package benchmark

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"patchbay/app/access"
	"patchbay/app/advisor"
	"patchbay/app/agent"
	"patchbay/app/fault"
	"patchbay/app/run"
	"patchbay/store"
)

const (
	// passMark is the least score of a case that passes, and the least mean of a skill that is verified.
	passMark = 75
	// maxRunning bounds what benchmarks can ask of the operator's model.
	maxRunning = 8
)

// Options are what a Service works with. Judge is nil without a model.
type Options struct {
	Store  *store.Store
	Agents *agent.Registry
	Runs   *run.Engine
	Judge  *advisor.Advisor
	Clock  clockwork.Clock
	Log    *slog.Logger
}

// Service runs benchmarks.
type Service struct {
	Options
	life    context.Context
	stop    context.CancelFunc
	slots   chan struct{}
	running sync.WaitGroup
}

// New returns a service, having ended the benchmarks that a crash left running.
func New(ctx context.Context, options Options) *Service {
	s := &Service{Options: options, slots: make(chan struct{}, maxRunning)}
	s.life, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	abandoned, err := s.Store.RunningBenchmarks(ctx)
	for _, batch := range abandoned {
		s.conclude(batch)
		err = errors.Join(err, s.Store.SaveBenchmark(batch))
	}
	if err != nil { // a full disk must not keep the server down
		s.Log.Error("interrupted benchmarks could not be ended; the next start will try again", "error", err)
	}
	return s
}

// Close ends the running benchmarks. No request may be in progress.
func (s *Service) Close() {
	s.stop()
	s.running.Wait()
}

func (s *Service) now() store.Time { return store.At(s.Clock.Now()) }

// Request asks for a benchmark. Cases, if given, take the place of the skill's own.
type Request struct {
	SkillID string `json:"skill_id"`
	Cases   []Case `json:"cases"`
}

// Start stores a benchmark of one of the caller's agents, and runs it in the background. It returns its id.
func (s *Service) Start(ctx context.Context, p *access.Principal, agentID store.ID, request Request) (id store.ID, err error) {
	cases, err := s.prepare(ctx, p, agentID, request)
	if err != nil {
		return id, err
	}
	batch := &store.Benchmark{
		ID: store.NewID(), AgentID: agentID, SkillID: request.SkillID, Custom: len(request.Cases) > 0, Status: store.Running, UpdatedAt: s.now(),
	}
	for _, c := range cases {
		batch.Results = append(batch.Results, store.CaseResult{ID: store.NewID(), Title: c.Title, Status: store.CasePending, StartedAt: s.now()})
	}
	select {
	case s.slots <- struct{}{}:
	default:
		return id, fault.Unavailable.New("the limit of %d benchmarks are running; try again when one has ended", maxRunning)
	}
	if err := s.Store.CreateBenchmark(batch); err != nil {
		<-s.slots
		if errors.Is(err, store.ErrDuplicate) {
			return id, fault.Conflict.New("a benchmark of this skill is already running; wait for it to end")
		}
		return id, err
	}
	s.running.Go(func() {
		defer func() { <-s.slots }()
		s.execute(batch, cases)
	})
	return batch.ID, nil
}

func (s *Service) prepare(ctx context.Context, p *access.Principal, agentID store.ID, request Request) ([]Case, error) {
	if s.Judge == nil {
		return nil, fault.Unavailable.New("benchmarks need a model to grade them; the operator can name one under [llm]")
	}
	target, err := s.Agents.Owned(ctx, p, access.Session, agentID.String())
	if err != nil {
		return nil, err
	}
	listing, err := s.Agents.Listing(ctx, agentID)
	switch err = cmp.Or(err, target.Blocked, fault.Length("skill_id", request.SkillID, 1, 120)); {
	case err != nil:
		return nil, err
	case target.Disabled:
		return nil, agent.Disabled(target.Slug)
	case !slices.Contains(listing.SkillIDs, request.SkillID):
		return nil, fault.BadRequest.New("the agent does not have the skill %.40q; add it to the agent's skills first", request.SkillID)
	}
	return casesFor(target, request.SkillID, request.Cases)
}

// Get reads a benchmark of one of the caller's agents, after waiting up to patience for it to end.
func (s *Service) Get(ctx context.Context, p *access.Principal, agentID, id store.ID, patience time.Duration) (*store.Benchmark, error) {
	if _, err := s.Agents.Owned(ctx, p, access.Session, agentID.String()); err != nil {
		return nil, err
	}
	changed, cancel := store.Listen(s.Store.Bus(), store.BenchmarkChanged(id))
	defer cancel()
	timeout := s.Clock.NewTimer(patience)
	defer timeout.Stop()
	for {
		batch, err := s.Store.Benchmark(ctx, agentID, id)
		if err != nil || batch.Status != store.Running || patience <= 0 {
			return batch, fault.Missing(err, "benchmark")
		}
		select {
		case <-changed:
		case <-timeout.Chan():
			patience = 0
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// OwnScores lists the latest benchmark of each skill of one of the caller's agents.
func (s *Service) OwnScores(ctx context.Context, p *access.Principal, agentID store.ID) ([]*store.Benchmark, error) {
	if _, err := s.Agents.Owned(ctx, p, access.Session, agentID.String()); err != nil {
		return nil, err
	}
	return s.Store.LatestBenchmarks(ctx, agentID)
}

// PublicScores is OwnScores for anyone. An agent that they may not know of has none.
func (s *Service) PublicScores(ctx context.Context, ref string) ([]*store.Benchmark, error) {
	target, err := s.Agents.Visible(ctx, nil, ref)
	if fault.NotFound.Is(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return s.Store.LatestBenchmarks(ctx, target.ID)
}

// Tally returns the mean score, rounded down, and how many cases passed. A case that was not graded counts as 0.
func Tally(batch *store.Benchmark) (mean, passed int) {
	sum := 0
	for _, result := range batch.Results {
		score := *cmp.Or(result.Score, new(0))
		if sum += score; score >= passMark {
			passed++
		}
	}
	return sum / len(batch.Results), passed
}
