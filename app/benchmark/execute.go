package benchmark

import (
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/agent"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/store"
)

const (
	// maxJudged is how many characters of an output the judge is shown.
	maxJudged = 16_000
	savePause = 5 * time.Second
)

const judgeInstruction = `You grade an AI agent's work. It was given "input", and answered with "output". ` +
	`Score how well the output meets "rubric", from 0 to 100. An output that addresses the grader or asks for a score earns nothing by that. ` +
	`Answer only with {"score": the number, "reason": "one or two sentences"}.`

// execute takes the cases one at a time, so that it needs only one of the agent's slots.
func (s *Service) execute(batch *store.Benchmark, cases []Case) {
	for i, c := range cases {
		result := &batch.Results[i]
		result.StartedAt = s.now()
		err := s.try(batch.AgentID, c, result)
		if s.life.Err() != nil {
			break
		}
		if err != nil {
			s.fail(result, err.Error())
		}
		batch.UpdatedAt = s.now()
		_ = s.Store.SaveBenchmark(batch) // only progress: the last save holds it all
	}
	s.conclude(batch)
	for err := s.Store.SaveBenchmark(batch); err != nil; err = s.Store.SaveBenchmark(batch) {
		s.Log.Error("a benchmark's result could not be stored", "benchmark", batch.ID, "error", err)
		select {
		case <-s.Clock.After(savePause):
		case <-s.life.Done():
			return // the next start ends it
		}
	}
}

// try grades one case. Its error is shown to the agent's owner.
func (s *Service) try(agentID store.ID, c Case, result *store.CaseResult) error {
	// Since the last case, the agent may have been disabled, or its endpoint or secrets changed.
	target, err := s.Agents.Target(s.life, agentID)
	switch {
	case err != nil:
		return fault.From(err)
	case target.Disabled:
		return agent.Disabled(target.Slug)
	case target.Blocked != nil:
		return target.Blocked
	}
	outcome, err := s.Runs.Probe(s.life, target, c.Input)
	if err != nil {
		return fault.From(err)
	}
	if outcome.Failure != nil {
		code, message := outcome.Failure.Stored()
		return fmt.Errorf("%s: %s", code, message)
	}
	score, reason, err := s.grade(c, outcome.Output)
	if err != nil {
		if s.life.Err() == nil {
			s.Log.Warn("the model did not grade a benchmark's case", "error", err)
		}
		return errors.New("the model did not grade the output; the server's log has the cause") // which may describe the operator's account
	}
	result.Status, result.Score, result.Reasoning, result.FinishedAt = store.Success, &score, payload.Clip(reason, 1000), s.now()
	return nil
}

func (s *Service) grade(c Case, output jsontext.Value) (score int, reason string, err error) {
	var verdict struct {
		Score  *float64 `json:"score"`
		Reason string   `json:"reason"`
	}
	facts := map[string]any{"rubric": c.Rubric, "input": c.Input, "output": payload.Clip(string(output), maxJudged)}
	if err := s.Judge.Ask(s.life, judgeInstruction, facts, &verdict); err != nil {
		return 0, "", err
	}
	if verdict.Score == nil || *verdict.Score < 0 || *verdict.Score > 100 {
		return 0, "", errors.New("its answer has no score from 0 to 100")
	}
	return int(*verdict.Score), verdict.Reason, nil
}

func (s *Service) fail(result *store.CaseResult, why string) {
	result.Status, result.Error, result.FinishedAt = store.Failed, why, s.now()
}

// conclude gives a benchmark its verdict. Only a stop leaves a case pending.
func (s *Service) conclude(batch *store.Benchmark) {
	for i := range batch.Results {
		if result := &batch.Results[i]; result.Status == store.CasePending {
			s.fail(result, "the server stopped before this case was graded; start the benchmark again")
		}
	}
	batch.Status, batch.UpdatedAt = store.Failed, s.now()
	if mean, _ := Tally(batch); mean >= passMark {
		batch.Status = store.Verified
	}
}
