package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/access"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/app/schema"
	"patchbay/store"
)

// Examples are returned unpaged, with the agent.
const (
	maxExamples     = 100
	maxExampleBytes = 256 << 10
)

// CapabilitySpec says what an agent takes and gives.
type CapabilitySpec struct {
	InputSchema  jsontext.Value `json:"input_schema"`
	OutputSchema jsontext.Value `json:"output_schema"`
	Summary      string         `json:"summary"`
}

// OrAnyObject returns a schema or, if there is none, the one that every input and output fits.
func OrAnyObject(schema jsontext.Value) jsontext.Value {
	if payload.Absent(schema) {
		return jsontext.Value(`{"type":"object"}`)
	}
	return schema
}

func compileCapability(capability *store.Capability) (input, output *schema.Schema, err error) {
	if input, err = schema.Compile("input_schema", capability.InputSchema); err != nil {
		return nil, nil, err
	}
	output, err = schema.Compile("output_schema", capability.OutputSchema)
	return input, output, err
}

// after returns the capability as the version that follows previous, which may be nil.
func (spec CapabilitySpec) after(previous *store.Capability, now store.Time) (*store.Capability, error) {
	next := &store.Capability{
		InputSchema: spec.InputSchema, OutputSchema: spec.OutputSchema, Summary: strings.TrimSpace(spec.Summary),
		Version: 1, PublishedAt: now, UpdatedAt: now,
	}
	if previous != nil {
		next.Version, next.PublishedAt = previous.Version+1, previous.PublishedAt
	}
	_, _, err := compileCapability(next)
	return next, cmp.Or(err, fault.Length("summary", next.Summary, 0, 4000))
}

func (spec CapabilitySpec) describes(capability *store.Capability) bool {
	return capability != nil && bytes.Equal(payload.Fingerprint(spec),
		payload.Fingerprint(CapabilitySpec{capability.InputSchema, capability.OutputSchema, capability.Summary}))
}

// Publish gives an agent a new version of its capability.
func (r *Registry) Publish(ctx context.Context, p *access.Principal, ref string, spec CapabilitySpec) (*store.Agent, error) {
	return r.edit(ctx, p, ref, func(agent *store.Agent) (err error) {
		agent.Capability, err = spec.after(agent.Capability, r.now())
		return err
	})
}

// ExampleSpec is a sample input, and perhaps the output to expect.
type ExampleSpec struct {
	Title          string         `json:"title"`
	Input          jsontext.Value `json:"input_json"`
	ExpectedOutput jsontext.Value `json:"expected_output_json"`
	SortOrder      int32          `json:"sort_order"`
}

// build checks the example against the agent's schemas.
func (spec ExampleSpec) build(target *Target, now store.Time) (*store.Example, error) {
	example := &store.Example{
		ID: store.NewID(), AgentID: target.ID, Title: strings.TrimSpace(spec.Title), Input: spec.Input,
		SortOrder: spec.SortOrder, CreatedAt: now,
	}
	err := cmp.Or(fault.Length("title", example.Title, 1, 120), checkSample("input_json", spec.Input, target.Input))
	if !payload.Absent(spec.ExpectedOutput) {
		example.ExpectedOutput = spec.ExpectedOutput
		err = cmp.Or(err, checkSample("expected_output_json", spec.ExpectedOutput, target.Output))
	}
	return example, err
}

func checkSample(field string, sample jsontext.Value, against *schema.Schema) error {
	if !payload.IsObject(sample) || len(sample) > maxExampleBytes {
		return fault.Invalid.New("%s must be an object of at most %d bytes", field, maxExampleBytes)
	}
	if mismatch := against.Check(field, sample); mismatch != nil {
		return fault.Invalid.New("the example does not fit the agent's capability: %s", mismatch)
	}
	return nil
}

// AddExample adds an example to one of the caller's agents.
func (r *Registry) AddExample(ctx context.Context, p *access.Principal, ref string, spec ExampleSpec) (*store.Example, error) {
	target, err := r.editable(ctx, p, ref)
	if err != nil {
		return nil, err
	}
	example, err := spec.build(target, r.now())
	if err != nil {
		return nil, err
	}
	if err = r.db.AddExample(example, maxExamples); errors.Is(err, store.ErrStale) {
		return nil, fault.BadRequest.New("an agent may have at most %d examples; delete one first", maxExamples)
	}
	return example, err
}

// DeleteExample removes an example from one of the caller's agents.
func (r *Registry) DeleteExample(ctx context.Context, p *access.Principal, ref string, id store.ID) error {
	target, err := r.editable(ctx, p, ref)
	if err != nil {
		return err
	}
	if err = r.db.DeleteExample(target.ID, id); errors.Is(err, store.ErrStale) {
		return fault.NotFound.New("no such example")
	}
	return err
}
