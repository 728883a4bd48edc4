package account

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	"patchbay/app/access"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/store"

	"github.com/go-json-experiment/json/jsontext"
)

const maxGrants = 256

// Grant is a grant as a caller writes it.
type Grant struct {
	Permission   string         `json:"permission"`
	ResourceType string         `json:"resource_type,omitzero"`
	ResourceID   string         `json:"resource_id,omitzero"`
	Constraints  jsontext.Value `json:"constraints,omitzero"`
}

// Rights are what a token is asked to have: grants, or scopes, which are grants without limits.
type Rights struct {
	Grants []Grant  `json:"grants,omitzero"`
	Scopes []string `json:"scopes,omitzero"`
}

func (r Rights) given() bool { return r.Grants != nil || r.Scopes != nil }

// Parse checks the form of the rights, and returns them as sorted, distinct grants.
func (r Rights) Parse() ([]store.Grant, error) {
	if len(r.Grants) > 0 && len(r.Scopes) > 0 {
		return nil, fault.Invalid.New("give grants or scopes, not both")
	}
	if err := fault.Count("grants", len(r.Grants)+len(r.Scopes), maxGrants); err != nil {
		return nil, err
	}
	for _, scope := range r.Scopes {
		r.Grants = append(r.Grants, Grant{Permission: scope})
	}
	grants := make([]store.Grant, len(r.Grants))
	for i, asked := range r.Grants {
		var err error
		if grants[i], err = asked.parse(); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(grants, func(a, b store.Grant) int {
		return cmp.Or(cmp.Compare(a.Permission, b.Permission), bytes.Compare(a.ResourceID[:], b.ResourceID[:]))
	})
	return slices.Compact(grants), nil
}

func (g Grant) parse() (store.Grant, error) {
	permission, known := access.Describe(g.Permission)
	resource, isID := store.ParseID(g.ResourceID)
	var err error
	switch {
	case !known:
		var names []string
		for _, each := range access.Permissions {
			names = append(names, each.Name)
		}
		err = fault.OneOf("a permission", g.Permission, names...)
	case g.ResourceType != "" && g.ResourceType != permission.ResourceType:
		err = fault.Invalid.New("the resource_type of %s is %s", g.Permission, permission.ResourceType)
	case !payload.Absent(g.Constraints) && (!payload.IsObject(g.Constraints) || len(payload.Open(g.Constraints)) > 0):
		err = fault.Invalid.New("constraints must be empty")
	case g.ResourceID != "" && !permission.PerResource:
		err = fault.Invalid.New("%s cannot be limited to one resource; leave resource_id out", g.Permission)
	case g.ResourceID != "" && (!isID || resource.IsZero()): // the zero id would mean every resource
		err = fault.Invalid.New("the resource_id of %s must be the UUID of one %s", g.Permission, permission.ResourceType)
	}
	return store.Grant{Permission: g.Permission, ResourceID: resource}, err
}

// checkGrantable refuses grants that go beyond what the user can do.
func (s *Service) checkGrantable(ctx context.Context, user *store.User, grants []store.Grant) error {
	holder := access.Principal{User: user}
	for _, grant := range grants {
		if grant.Permission == access.Admin && !user.IsAdmin {
			return fault.Invalid.New("only an admin's token can have the admin grant")
		}
		if grant.ResourceID.IsZero() {
			continue
		}
		permission, _ := access.Describe(grant.Permission)
		agent, err := s.db.Agent(ctx, grant.ResourceID)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		allowed := err == nil && permission.ResourceType == "agent" &&
			(holder.Owns(agent) || grant.Permission == access.AgentsRun && holder.Sees(agent) && !agent.Disabled)
		if !allowed {
			return fault.Invalid.New("there is no %s %s for which this user can grant %s", permission.ResourceType, grant.ResourceID, grant.Permission)
		}
	}
	return nil
}

// RunningOnly returns the scopes as rights, with agents:run limited to the agents with these ids.
func RunningOnly(agentIDs, scopes []string) Rights {
	var rights Rights
	for _, scope := range scopes {
		if scope != access.AgentsRun {
			rights.Grants = append(rights.Grants, Grant{Permission: scope})
		}
	}
	for _, id := range agentIDs {
		rights.Grants = append(rights.Grants, Grant{Permission: access.AgentsRun, ResourceID: id})
	}
	return rights
}
