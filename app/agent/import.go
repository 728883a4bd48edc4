package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/access"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/store"
)

// MaxOffers bounds the agents that one endpoint may offer.
const MaxOffers = 1000

// Describer is a mode whose endpoints say what they offer.
type Describer interface {
	Mode
	// Describe asks the endpoint, and calls no agent. For a target that names a tool, it gives that alone, or fails.
	Describe(ctx context.Context, target *Target) (*Description, error)
}

// Description is what an endpoint says of itself.
type Description struct {
	// Summary is a line for a person.
	Summary string
	Offers  []Offer
}

// Offer is an agent as its endpoint describes it. Any part may be empty.
type Offer struct {
	Tool, Name, Description   string
	InputSchema, OutputSchema jsontext.Value
}

// Describes reports whether Describe can be asked about an agent.
func (r *Registry) Describes(target *Target) bool {
	_, describes := r.rules.Modes[target.Mode].(Describer)
	return describes
}

// Describe asks an agent's endpoint what it offers, within the agent's timeout.
func (r *Registry) Describe(ctx context.Context, target *Target) (*Description, error) {
	ctx, cancel := context.WithTimeout(ctx, target.Limits.Timeout)
	defer cancel()
	return r.rules.Modes[target.Mode].(Describer).Describe(ctx, target)
}

// Import adds an agent of the caller's for each that an endpoint offers, or brings it up to date. The spec's
// slug starts the slug of each tool, unless the spec names the tool. The notes say what was left out.
func (r *Registry) Import(ctx context.Context, p *access.Principal, spec Spec) (agents []*store.Listing, notes []string, err error) {
	if err := cmp.Or(p.RequireAll(access.AgentsCreate), p.RequireCreator()); err != nil {
		return nil, nil, err
	}
	offers, err := r.offersAt(ctx, p, spec)
	if err != nil {
		return nil, nil, err
	}
	var taken []string
	for _, offer := range offers {
		own := spec
		if offer.Tool != spec.ToolName {
			own.Slug, own.Name, own.Description = toolSlug(spec.Slug, offer.Tool, taken), nil, nil
			taken = append(taken, own.Slug)
		}
		added, note, err := r.adopt(ctx, p, own, offer)
		switch {
		case len(offers) > 1 && (fault.Conflict.Is(err) || fault.Invalid.Is(err) || fault.BadRequest.Is(err)):
			notes = append(notes, fmt.Sprintf("the tool %.128q was left out: %v", offer.Tool, fault.From(err)))
			continue
		case err != nil:
			return nil, nil, err
		case note != "":
			notes = append(notes, note)
		}
		agents = append(agents, added)
	}
	if len(agents) == 0 {
		return nil, nil, fault.Invalid.New("%s", cmp.Or(strings.Join(notes[:min(len(notes), 3)], "; "), "the server has no tools"))
	}
	return agents, notes, nil
}

func (r *Registry) offersAt(ctx context.Context, p *access.Principal, spec Spec) ([]Offer, error) {
	if _, describes := r.rules.Modes[spec.Mode].(Describer); !describes {
		return nil, fault.Invalid.New("only an MCP server or an A2A agent can be imported; set connection_mode to mcp_server or a2a")
	}
	tool := spec.ToolName
	spec.ToolName = cmp.Or(tool, "any") // an agent is not valid without one
	probe, err := r.build(ctx, p, spec)
	if err != nil {
		return nil, err
	}
	if tool == "" {
		probe.ToolName = ""
	}
	target, err := r.prepare(ctx, probe, 0)
	if err != nil {
		return nil, err
	}
	described, err := r.Describe(ctx, target)
	if err != nil {
		return nil, fault.Invalid.New("nothing was added, as the endpoint could not be read: %s", payload.Clip(err.Error(), 600))
	}
	return described.Offers, nil
}

// toolSlug keeps apart the tools whose names differ only in what a slug cannot hold.
func toolSlug(prefix, tool string, taken []string) string {
	whole := prefix + "-" + tool
	slug := slugStem(whole)
	if slug == prefix || len(whole) >= maxSlug-slugSuffix || slices.Contains(taken, slug) {
		slug += "-" + store.ID{}.Derive(tool, 0).String()[:slugSuffix]
	}
	return slug
}

// adopt saves one offer. An agent that was imported from it before keeps all that the spec and the offer leave out.
func (r *Registry) adopt(ctx context.Context, p *access.Principal, spec Spec, offer Offer) (saved *store.Listing, note string, err error) {
	existing, err := r.Find(ctx, spec.Slug)
	if err != nil {
		return nil, "", err
	}
	if spec.ToolName = offer.Tool; existing == nil {
		spec.Name = cmp.Or(spec.Name, new(cmp.Or(payload.Clip(strings.TrimSpace(offer.Name), MaxName), spec.Slug)))
		spec.Description = cmp.Or(spec.Description, new(payload.Clip(offer.Description, MaxDescription)))
		saved, err = r.Create(ctx, p, spec)
	} else if p.Owns(existing.Agent) && !existing.Disabled && !existing.Declared &&
		existing.Mode == spec.Mode && existing.EndpointURL == strings.TrimSpace(spec.EndpointURL) && existing.ToolName == offer.Tool {
		saved, err = r.Update(ctx, p, spec.Slug, spec)
	} else {
		err = slugTaken(store.ErrDuplicate, spec.Slug)
	}
	capability := CapabilitySpec{InputSchema: offer.InputSchema, OutputSchema: OrAnyObject(offer.OutputSchema)}
	if err != nil || offer.InputSchema == nil || capability.describes(saved.Capability) {
		return saved, "", err
	}
	_, err = r.Publish(ctx, p, spec.Slug, capability)
	if refusal, ok := errors.AsType[*fault.Error](err); ok && refusal.Kind == fault.Invalid {
		return saved, fmt.Sprintf("%s has no schemas, as its %v", spec.Slug, refusal), nil
	}
	return saved, "", err
}
